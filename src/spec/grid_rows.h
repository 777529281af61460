#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <limits>
#include <span>

#include "spec/weight_codes.h"

namespace quire {

/// Whether a format's scales lie apart from its codes, in a ScaleGrid.
constexpr bool has_grid(WeightFormat format) {
  return format >= WeightFormat::mxfp4;
}

/// Element `index` of an array of unsigned numbers that have `bytes` each: 1, 2 or 4.
inline std::uint32_t element_at(const std::byte* from, std::size_t index, int bytes) {
  const auto load = [&](auto element) -> std::uint32_t {
    std::memcpy(&element, from + index * sizeof element, sizeof element);
    return element;
  };
  return bytes == 1 ? load(std::uint8_t{}) : bytes == 2 ? load(std::uint16_t{}) : load(std::uint32_t{});
}

inline bool any_e4m3_nan(std::span<const std::uint8_t> codes) {
  std::uint8_t largest = 0;  // A maximum vectorises, where a search does not.
  for (const std::uint8_t code : codes) largest = std::max<std::uint8_t>(largest, code & 0x7F);
  return largest == 0x7F;
}

/// `RowCodes::read` for the formats whose scales lie in tensors of their own.
void read_grid_row(const StoredRows& rows, int index, RowCodes& row);

/// The zero point of a tile, as a code.
int zero_point_of(const StoredRows& rows, std::size_t tile_row, int tile_column);

/// The scales and offsets of one of `rows`, as RowCodes has them. Not for NVFP4.
class GridRow {
 public:
  static constexpr auto kNotANumber = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::quiet_NaN());

  GridRow(const StoredRows& rows, int index);

  std::uint32_t scale(int span) const {
    if (!grid_.exponents) return element_at(grid_.scales, tile(span), scaling_.bytes());
    const std::uint32_t exponent = element_at(grid_.scales, tile(span), 1);  // It means 2^(exponent - 127).
    return exponent == 0 ? 1U << 22 : exponent == 255 ? kNotANumber : exponent << 23;
  }

  std::uint32_t offset(int span) const {
    if (scaling_.zero_points) return zero_point_of(*rows_, tile_row_, span);
    return element_at(grid_.offsets, tile(span), scaling_.bytes());
  }

 private:
  std::size_t tile(int span) const { return first_ + span * step_; }

  const StoredRows* rows_;
  ScaleGrid grid_;  ///< A copy, which a loop can keep in registers while it writes bytes.
  Scaling scaling_;
  std::size_t tile_row_;
  std::size_t first_;
  std::size_t step_;
};

}  // namespace quire
