#pragma once

#include <cstddef>

#include "backend/cuda/kernels/step.h"
#include "spec/kv_format.h"

// Attention over pages. A query's keys are cut into segments, at places that depend on its token alone. Each segment
// gives a partial result, and these are merged from left to right. So the bits do not depend on how the work is shared:
//
//   1. `plan_attention` groups rows into tasks, and cuts a task that is long for its step into pieces.
//   2. An `attend` kernel gives each piece and KV head a block. A task's first piece merges its segments itself, and
//      writes a total for each query. A later piece writes each segment's partial result.
//   3. `finish_attention` merges those into the total, and writes the output.

namespace quire::cuda {

/// The CPU's segments, which `portable` keeps. `native` uses the shorter ones for heads too.
inline constexpr int kLongSegment = 256;
inline constexpr int kShortSegment = 128;

/// Which keys a row sees, and how they are cut.
struct Segmentation {
  AttentionSpan span;
  int segment_keys = 0;
  int latent_rows = 0;            ///< The most that a row reads, if the layer is latent.
  bool is_bidirectional = false;  ///< The recent keys of each row end at its horizon.
  const int* horizons = nullptr;

  /// The step's, if each sequence has a `keep` of its own.
  const RowInfo* rows = nullptr;
  const EntryInfo* entries = nullptr;

  /// For patches, in place of the span: every row sees so many, or else each its own window.
  int tile_patches = 0;
  const IndexPair* windows = nullptr;

  constexpr AttentionSpan span_of(int row) const {
    return rows == nullptr ? span : span.with_keep(entries[rows[row].entry].keep);
  }

  bool operator==(const Segmentation&) const = default;
};

/// Some segments of a task, which is some rows of one sequence.
struct alignas(16) Piece {
  int slot = 0;
  int first_row = 0;
  int first_index = 0;
  int rows = 0;  ///< 0 for a piece that the step does not need.
  int first_segment = 0;
  int end_segment = 0;
  int first_record = 0;  ///< The first row's. The first piece has one for all its segments; others one for each.
  int row_records = 0;   ///< From one row's to the next one's.
};

/// The records of a row's partial results, which follow its total.
struct alignas(8) Trail {
  int first = 0;
  int count = 0;
};

/// For each head: unnormalised outputs, the highest score, and the sum of the weights. A step's first records are its
/// rows' totals.
struct Records {
  float* data = nullptr;
  int heads = 0;
  int dims = 0;

  constexpr std::size_t head_floats() const { return dims + 4; }
  constexpr float* at(int record, int head) const {
    return data + (static_cast<std::size_t>(record) * heads + head) * head_floats();
  }
};

/// [rows][heads][dims], scaled, padded, and in the basis of the layer's codes. They are halves for tensor cores.
struct PreparedQueries {
  std::byte* recent = nullptr;
  std::byte* pinned = nullptr;
  int heads = 0;
  int dims = 0;
  int element_bytes = 0;

  constexpr std::byte* at(bool is_pinned, int row, int head) const {
    return (is_pinned ? pinned : recent) + (static_cast<std::size_t>(row) * heads + head) * dims * element_bytes;
  }
};

struct PlanArguments {
  BatchArrays batch;
  Segmentation segmentation;
  int task_rows = 0;
  int wanted_pieces = 0;    ///< Cutting adds at most so many to the tasks.
  int partial_records = 0;  ///< What does not fit is left to a task's first piece.
  Piece* pieces = nullptr;
  int piece_count = 0;  ///< All are written.
  Trail* trails = nullptr;
};

void plan_attention(Stream stream, const PlanArguments& arguments);

/// One layer's stored keys and values, and the step's queries against them.
struct AttentionInputs {
  Segmentation segmentation;
  LayerPages pages;
  KvFormat tile;
  RowFormat row;  ///< In place of tiles, for a latent layer.
  int kv_heads = 1;
  int block_queries = 0;  ///< The most that share a pass over the keys.
  PreparedQueries queries;
  Rows chosen;  ///< From `choose_rows`, or none.

  constexpr bool is_latent() const { return segmentation.latent_rows != 0; }
  constexpr int bits() const { return is_latent() ? row.bits : tile.bits; }
  constexpr int sharing() const { return queries.heads / kv_heads; }

  /// For each KV head of a piece. There are several only where a task is one row.
  constexpr int passes() const { return divide_up(sharing(), block_queries); }
};

struct AttendArguments {
  AttentionInputs inputs;
  DeviceArray<Piece> pieces;
  const float* sinks = nullptr;
  Records records;
};

/// With the CPU's bits, from queries that are floats.
int portable_block_queries(int dims);
void attend_portably(Stream stream, const AttendArguments& arguments);

/// On tensor cores, from queries that are halves.
int native_block_queries(int dims);
void attend_natively(Stream stream, const AttendArguments& arguments);

struct FinishArguments {
  const Trail* trails = nullptr;
  Records records;
  bool is_quantized = false;
  Rows out;
};

void finish_attention(Stream stream, const FinishArguments& arguments);

/// An indexer's work on some of a step's rows.
struct ChooseArguments {
  AttentionInputs inputs;
  DeviceArray<RowInfo> rows;
  int first_row = 0;
  int row_blocks = 0;  ///< That share the scoring of a row's keys.
  Rows head_weights;
  Rows scores;  ///< Scratch: for each of these rows, as wide as it has keys.
  Rows out;     ///< Places among the keys that a row sees, in order, as integers. Left alone where all are chosen.
};

void choose_rows(Stream stream, const ChooseArguments& arguments);

}  // namespace quire::cuda
