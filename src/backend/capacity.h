#pragma once

#include <cstddef>

#include "backend/program.h"
#include "spec/step.h"

namespace quire {

/// The most that steps will ask of a backend.
struct Capacity {
  std::size_t pool_blocks = 0;
  int rows = 0;         ///< Tokens in a step.
  int outputs = 0;      ///< Those of them that need logits.
  int context = 0;      ///< Tokens of a sequence.
  int tile_tokens = 0;  ///< Tokens of one tile of an image.
  int sequences = 1;    ///< Running at once: the number of sequence slots.

  PageTableLayout::Limits table_limits() const { return {pool_blocks, sequences, context, rows}; }
  PageTableLayout page_tables(const KvLayout& layout) const { return PageTableLayout::plan(layout, table_limits()); }

  int most_rows(const Program& program, const Buffer& buffer) const;
};

struct RowRange {
  int first = 0;
  int count = 0;
};

/// The rows of a buffer that a step works on.
RowRange step_rows(const Program& program, const Buffer& buffer, const Batch& batch);

}  // namespace quire
