#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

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

  /// For a part of a model: how many of the pool's blocks lie on its device.
  std::optional<std::size_t> part_blocks;

  std::size_t own_blocks() const { return part_blocks.value_or(pool_blocks); }

  PageTableLayout::Limits table_limits() const { return {pool_blocks, sequences, context, rows}; }
  PageTableLayout page_tables(const KvLayout& layout) const { return PageTableLayout::plan(layout, table_limits()); }

  int most_rows(const Program& program, const Buffer& buffer) const;

  /// For each of the program's rotary tables, in one step.
  std::vector<std::size_t> most_rotation_floats(const Program& program) const;
};

/// A GPU's memory in bytes, once it holds the weights.
struct DeviceRoom {
  std::size_t free = 0;
  std::size_t weights = 0;
  std::size_t steps = 0;  ///< Still needed, as is the next.
  std::size_t pool = 0;
};

/// Throws Error(bad_setting) if what is needed does not fit.
void require_room(std::string_view device, const DeviceRoom& room);

struct RowRange {
  int first = 0;
  int count = 0;
};

/// The rows of a buffer that a step works on.
RowRange step_rows(const Program& program, const Buffer& buffer, const Batch& batch);

}  // namespace quire
