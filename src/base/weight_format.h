#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace quire {

/// Float formats are multiplied by fp32 activations. The others hold blocks of 32 columns with one scale, and are
/// multiplied by activations quantised to 8 bits in the same blocks.
enum class WeightFormat { f32, f16, bf16, q8_0, q4_0, mxfp4 };

constexpr bool is_float(WeightFormat format) {
  return format <= WeightFormat::bf16;
}

/// The size of one element of a float format.
constexpr std::size_t float_bytes(WeightFormat format) {
  return format == WeightFormat::f32 ? 4 : 2;
}

constexpr std::string_view name_of(WeightFormat format) {
  constexpr std::array names{"f32", "f16", "bf16", "q8_0", "q4_0", "mxfp4"};
  return names[static_cast<std::size_t>(format)];
}

/// Rows of a matrix as a file stores them. Strides count elements, so a transposed or interleaved tensor needs no copy.
struct StoredRows {
  WeightFormat format = WeightFormat::f32;  ///< A float format, or mxfp4.
  int count = 0;
  const std::byte* data = nullptr;    ///< For mxfp4, two codes to a byte, the low nibble first.
  const std::byte* scales = nullptr;  ///< For mxfp4, an exponent for each 32 codes.
  std::size_t row_stride = 0;
  std::size_t column_stride = 1;
};

/// A matrix for a backend to repack: its parts, one under another.
struct MatrixSource {
  std::vector<StoredRows> parts;
  int columns = 0;
  WeightFormat format = WeightFormat::f32;  ///< To compute in: the parts' own, or f32, q8_0 or q4_0 for float parts.
  std::vector<float> bias;                  ///< One for each row, or none.
};

}  // namespace quire
