#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "spec/step.h"

namespace quire::cpu {

/// Scratch memory grows to the largest step, and is then reused.
template <typename Element>
Element* at_least(std::vector<Element>& scratch, std::size_t size) {
  if (scratch.size() < size) scratch.resize(size);
  return scratch.data();
}

/// An integer that orders as `value` does, and gives even NaN a place.
inline std::int32_t sort_key(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

/// Some columns of this step's rows of a buffer.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  std::size_t stride = 0;

  static Rows in(std::vector<float>& scratch, int count, int width) {
    const std::size_t stride = padded_width(width);
    return {at_least(scratch, count * stride), count, width, stride};
  }

  float* operator[](int row) const { return data + row * stride; }

  /// How many rows of light work are worth handing to another thread.
  static int grain_for(int columns) { return std::max(1, 4096 / std::max(columns, 1)); }
  int grain() const { return grain_for(width); }
};

}  // namespace quire::cpu
