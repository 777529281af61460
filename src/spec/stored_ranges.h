#pragma once

#include <array>
#include <cstddef>

#include "spec/weight_format.h"

namespace quire {

/// Some bytes of one tensor, counted from the pointer that StoredRows has to it.
struct StoredRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
};

/// All that reading these rows touches of each of `tensors_of`. It needs none of their bytes. There must be a row.
std::array<StoredRange, 3> ranges_of(const StoredRows& rows, int columns);

/// The pointers to the codes, the scales and the offsets.
inline std::array<const std::byte**, 3> tensors_of(StoredRows& rows) {
  return {&rows.data, &rows.grid.scales, &rows.grid.offsets};
}

}  // namespace quire
