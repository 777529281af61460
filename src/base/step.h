#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/kv_layout.h"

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

struct BlockCopy {
  BlockId from;
  BlockId to;
};

/// The ragged work of one step: a row for each token, with no padding and no mask. It is a copy, frozen until the step
/// retires, so nothing that happens to a sequence meanwhile can change it.
struct Batch {
  std::vector<BatchEntry> entries;
  std::vector<TokenId> tokens;      ///< [rows]
  std::vector<Position> positions;  ///< [rows]
  std::vector<int> output_rows;     ///< The rows that need logits, in order.
  std::vector<PageTable> tables;
  std::vector<StateRun> runs;  ///< None for a model without recurrent layers.
  std::vector<BlockId> blocks;
  std::vector<BlockCopy> copies;  ///< Done before any layer runs.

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
  }
};

/// Everything that a backend reads and writes for one step. Its owner leaves all of it alone until the step retires.
struct Step {
  const Batch& batch;

  /// For each of the model's rotary tables: [rows][cosines, then sines].
  std::span<const std::vector<float>> rotations;

  /// [output rows][vocabulary, padded by `padded_width`]
  float* logits = nullptr;
};

/// The stride of a row of activations or logits.
constexpr int padded_width(int width) {
  return round_up(width, 32);
}

/// How long a step took, from which later steps are sized.
struct StepTiming {
  Duration total{};
  Duration attention{};  ///< The part that grows with the number of keys.
};

}  // namespace quire
