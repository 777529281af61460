#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "spec/kv_layout.h"
#include "spec/vision.h"

namespace quire {

/// One sequence's pages in one group.
struct PageTable {
  PageSpan span;
  std::size_t first_block = 0;  ///< Into Batch::blocks, where the held pages' blocks follow one another.
};

/// One sequence's share of a batch.
struct BatchEntry {
  TokenRange tokens;
  int first_row = 0;
  int first_table = 0;  ///< Into Batch::tables, which has one for each group.
  int first_run = 0;    ///< Into Batch::runs.
  int runs = 0;
};

/// Some consecutive rows of an entry, and where the recurrent state is before and after them. An entry's runs cover its
/// rows in order. Each may read what the one before it wrote, and may write over what it reads.
struct StateRun {
  int first_row = 0;
  int rows = 0;
  std::optional<std::size_t> from;  ///< Into Batch::blocks, where a state's blocks follow one another. None for zeros.
  std::size_t to = 0;
};

/// A token's rotary position on each of three axes: time, row and column. Text has the same on all.
using Place = std::array<Position, 3>;

/// Some tokens of one tile, in one stage of the encoder. The backend has room for one tile's work and features, which
/// last from step to step; so at most one step in flight may encode or read them.
struct EncoderPiece {
  TileSpan tile;
  int stage = 0;
  int first = 0;  ///< Counted from the tile's start.
  int count = 0;
};

/// Consecutive rows that take features in place of their tokens' embeddings.
struct FeatureRun {
  int first_row = 0;
  int rows = 0;
  int first = 0;                    ///< The first row's token, counted from the start of the tile or of the page.
  std::optional<std::size_t> page;  ///< Into Batch::blocks. None for the tile that the encoder last finished.
};

/// Copies some of the encoder's features to the start of a page.
struct FeatureSave {
  int first = 0;
  int count = 0;
  std::size_t page = 0;  ///< Into Batch::blocks.
};

struct BlockCopy {
  BlockId from;
  BlockId to;
};

/// The ragged work of one step: a row for each token, with no padding and no mask. It is a copy, frozen until the step
/// retires, so nothing that happens to a sequence meanwhile can change it.
struct Batch {
  std::vector<BatchEntry> entries;
  std::vector<TokenId> tokens;   ///< [rows]
  std::vector<Place> positions;  ///< [rows]
  std::vector<int> output_rows;  ///< The rows that need logits, in order.
  std::vector<PageTable> tables;
  std::vector<StateRun> runs;  ///< None for a model without recurrent layers.
  std::vector<BlockId> blocks;
  std::vector<BlockCopy> copies;  ///< Done before any layer runs.

  /// These happen in this order, before the rows. A batch with a piece or a save may have no rows.
  std::optional<EncoderPiece> piece;
  std::vector<FeatureSave> saves;
  std::vector<FeatureRun> features;

  int rows() const { return static_cast<int>(tokens.size()); }

  /// The block that holds one layer's part of one of an entry's pages.
  BlockId block(const BatchEntry& entry, const KvLayout& layout, const LayerPlace& layer, int page) const {
    const PageTable& table = tables[entry.first_table + layer.group];
    const std::size_t place = table.span.place_of(page);
    return blocks[table.first_block + place * layout.groups[layer.group].blocks_per_page + layer.block];
  }

  /// Empties the batch and keeps its memory.
  void clear() {
    entries.clear();
    tokens.clear();
    positions.clear();
    output_rows.clear();
    tables.clear();
    runs.clear();
    blocks.clear();
    copies.clear();
    piece.reset();
    saves.clear();
    features.clear();
  }
};

/// A weighted sum of some rows of a table.
struct RowBlend {
  std::array<int, 4> rows{};
  std::array<float, 4> weights{};
};

/// Everything that a backend reads and writes for one step. Its owner leaves all of it alone until the step retires.
struct Step {
  const Batch& batch;

  /// For each of the model's rotary tables: [rows, or the piece's patches][cosines, then sines].
  std::span<const std::vector<float>> rotations;

  /// [output rows][vocabulary, padded by `padded_width`]
  float* logits = nullptr;

  /// For a piece of the encoder's first stage: [patches][pixel values, padded], and a blend for each patch.
  float* pixels = nullptr;
  std::span<const RowBlend> blends;
};

/// The stride of a row of activations or logits.
constexpr int padded_width(int width) {
  return round_up(width, 32);
}

/// How long a step took, from which later steps are sized.
struct StepTiming {
  Duration total{};
  Duration attention{};  ///< The part that grows with the number of keys.
  Duration encoder{};    ///< The part that the encoder's piece took.
};

}  // namespace quire
