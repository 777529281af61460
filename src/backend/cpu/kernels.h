#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/repack_job.h"
#include "backend/cpu/state_jobs.h"
#include "backend/packing.h"
#include "backend/program.h"
#include "spec/kv_format.h"

namespace quire::cpu {

/// 32 activations of one token, quantised to [-127, 127]. It fills a cache line.
struct alignas(64) ActivationBlock {
  std::array<std::int8_t, kBlockColumns> codes;
  float scale;
  float sum;                       ///< Of the codes.
  std::array<float, 2> half_sums;  ///< Of the first 16 codes, and of the last.
  std::int32_t negated_sum;
  std::array<std::int32_t, 2> negated_half_sums;
};

/// Two neighbouring activations, rounded to bf16.
using Bf16Pair = std::uint32_t;

/// The most tokens that pass a panel of codes together.
inline constexpr int kPanelTokens = 64;

/// One panel of a matrix times some tokens.
struct PanelProduct {
  /// `gate` takes `out` as the gate and the product as its `up`. `own_gate` takes the product as both.
  enum class Result { store, add, gate, own_gate };

  const PackedMatrix* matrix = nullptr;
  int panel = 0;
  const float* const* floats = nullptr;     ///< For each token, padded to whole blocks. Read unless `is_coded`.
  const ActivationBlock* blocks = nullptr;  ///< [blocks][block_stride], a token to an element. Read if `is_coded`.
  std::size_t block_stride = 0;
  int tokens = 0;
  float* out = nullptr;  ///< [tokens][out_stride], from column 0 of the whole matrix.
  std::size_t out_stride = 0;
  Result result = Result::store;
  Gating gating;
  std::byte* packed = nullptr;  ///< Where the panel lies, if not in its matrix.

  /// [tokens][bf16_stride]. If given, a panel of bf16 reads these in place of `floats`, which changes its bits.
  const Bf16Pair* bf16 = nullptr;
  std::size_t bf16_stride = 0;
};

/// Attention is summed in segments that start at multiples of this index, which are then merged from left to right.
inline constexpr int kSegmentTokens = 256;
inline constexpr int kSegmentPages = kSegmentTokens / kPageTokens;

/// The most queries that share one pass over a segment.
inline constexpr int kSegmentQueries = 24;

/// Of those, the most whose sums are in registers at once.
inline constexpr int kTileQueries = 6;

/// One query's attention so far is `dims` unnormalised outputs, then its highest score, then the sum of its weights.
constexpr int partial_floats(const KvFormat& format) {
  return format.dims() + 16;
}

/// Some queries against one segment of one KV head.
struct SegmentJob {
  struct Slots {
    int begin = 0;
    int end = 0;
  };

  KvFormat format;
  int queries = 0;
  const float* query = nullptr;                ///< [queries][dims], from `prepare_query`.
  std::array<Slots, kSegmentQueries> visible;  ///< What each may see, counted from the segment's start. May be empty.
  std::array<const std::byte*, kSegmentPages> tiles{};       ///< Needed only where some query can see.
  std::array<const std::byte*, kSegmentPages> next_tiles{};  ///< Worth prefetching, or null.
  std::byte* scratch = nullptr;                              ///< `segment_scratch_bytes`, aligned to 64.
  float* partials = nullptr;                                 ///< [queries][partial_floats]
};

constexpr std::size_t segment_scratch_bytes(const KvFormat& format) {
  return sizeof(float) * 2 * kTileQueries * kSegmentTokens + kSegmentPages * KvFormat{format.head_dim, 8}.tile_bytes();
}

/// Some rows' updates by one adapter.
struct LowRankJob {
  std::span<const int> rows;
  const float* in = nullptr;  ///< Its rows are padded with zeros.
  std::size_t in_stride = 0;
  int inputs = 0;
  const std::byte* weights = nullptr;  ///< A and then B, as backend/low_rank.h has them.
  int rank = 0;
  float scale = 0;
  float* out = nullptr;
  std::size_t out_stride = 0;
  int outputs = 0;
};

/// The inner loops, compiled once for each instruction set. Every set gives the same bits.
struct Kernels {
  std::string_view name;

  void (*repack)(const RepackJob& job);
  void (*quantize)(const float* row, int blocks, ActivationBlock* out, std::size_t block_stride);
  void (*multiply)(const PanelProduct& product);
  void (*add_low_rank)(const LowRankJob& job);

  void (*normalize)(const float* in, const float* weight, int width, float epsilon, float* out);
  void (*layer_norm)(const float* in, const float* weight, const float* bias, int width, float epsilon, float* out);

  /// out = activation(in), times `factors` if there are any.
  void (*activate)(const float* in, Activation activation, const float* factors, int width, float* out);
  void (*soft_cap)(float* values, float cap, int width);
  void (*rotate)(const float* in, const float* cosines_then_sines, int rotary_dim, float* out);
  void (*add_scaled)(const float* in, float scale, int width, float* out);
  void (*softmax)(float* scores, int count);

  void (*store_kv)(const KvFormat& format, const float* key, const float* value, Slot slot, std::byte* tile);
  void (*prepare_query)(const KvFormat& format, const float* query, float scale, float* out);
  void (*attend_segment)(const SegmentJob& job);

  /// Merges a later segment's partial into `total`.
  void (*merge_partial)(const float* partial, int dims, float* total);

  /// Turns a query's merged partial, which it overwrites, into its `head_dim` outputs.
  void (*finish_query)(const KvFormat& format, float* total, float* out);

  void (*store_row)(const RowFormat& format, const float* plain, const float* rotary, std::byte* row);
  void (*prepare_row_queries)(const RowsJob& shape, const float* plain, const float* rotary, float scale, float* out);
  void (*index_rows)(const RowsJob& job, const float* weights, float* scores);
  void (*attend_rows)(const RowsJob& job, float* partials);
  void (*finish_row)(const RowFormat& format, float* total, float* out);

  void (*convolve)(const ConvolveJob& job);
  void (*delta_decays)(const float* times, const float* time_bias, const float* rates, int heads, float* out);
  void (*delta_rule)(const DeltaJob& job);
  void (*selective_scan)(const ScanJob& job);

  /// Null unless `multiply` can take the result.
  void (*round_to_bf16)(const float* row, int blocks, Bf16Pair* out) = nullptr;
};

/// The kernel sets that this processor can run, fastest first. The last is the portable one.
std::vector<const Kernels*> supported_kernels();

}  // namespace quire::cpu
