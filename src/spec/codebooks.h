#pragma once

#include <cstdint>
#include <span>

#include "spec/weight_format.h"

namespace quire {

/// What each index of a format with a codebook stands for: its columns' 4-bit codes, without their signs. Byte `i` of
/// an entry has column `i` in its low half and, in an entry of 8 columns, column `4 + i` in its high half.
std::span<const std::uint32_t> codebook_of(WeightFormat format);

/// Where the code of a column lies in an entry.
constexpr int codebook_shift(int column) {
  return column % 4 * 8 + column / 4 * 4;
}

}  // namespace quire
