#pragma once

#include <algorithm>
#include <cstddef>

namespace quire::cpu {

/// Some columns of this step's rows of a buffer.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  std::size_t stride = 0;

  float* operator[](int row) const { return data + row * stride; }

  /// How many rows of light work are worth handing to another thread.
  int grain() const { return std::max(1, 4096 / width); }
};

}  // namespace quire::cpu
