#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace quire {

/// How a file stores a matrix.
enum class WeightFormat {
  f32,
  f16,
  bf16,

  // GGUF's, whose blocks carry their own scales.
  q8_0,
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  iq1_s,
  iq1_m,
  iq2_xxs,
  iq2_xs,
  iq2_s,
  iq3_xxs,
  iq3_s,
  gguf_nvfp4,
  gguf_mxfp4,

  // Those of safetensors, with their scales in other tensors. Codes follow one another, from the lowest bit up.
  mxfp4,
  nvfp4,    ///< level * (an e4m3 for each 16 columns * the tensor's scale)
  affine2,  ///< MLX's: code * scale + offset.
  affine3,
  affine4,
  affine5,
  affine6,
  affine8,
  uint2,  ///< (code - zero point) * scale
  uint3,
  uint4,
  uint8,
  int4,  ///< The same, with the zero point in the middle of the range.
  int8,
  fp8,  ///< e4m3
};

/// A format's name, and the size of its unit of storage.
struct FormatFacts {
  std::string_view name;
  int columns = 1;
  int bytes = 0;  ///< Without any scales that lie in other tensors.
};

constexpr FormatFacts facts_of(WeightFormat format) {
  constexpr auto kFacts = std::to_array<FormatFacts>({
      {"f32", 1, 4},        {"f16", 1, 2},       {"bf16", 1, 2},       {"q8_0", 32, 34},    {"q4_0", 32, 18},
      {"q4_1", 32, 20},     {"q5_0", 32, 22},    {"q5_1", 32, 24},     {"q2_k", 256, 84},   {"q3_k", 256, 110},
      {"q4_k", 256, 144},   {"q5_k", 256, 176},  {"q6_k", 256, 210},   {"iq4_nl", 32, 18},  {"iq4_xs", 256, 136},
      {"iq1_s", 256, 50},   {"iq1_m", 256, 56},  {"iq2_xxs", 256, 66}, {"iq2_xs", 256, 74}, {"iq2_s", 256, 82},
      {"iq3_xxs", 256, 98}, {"iq3_s", 256, 110}, {"nvfp4", 64, 36},    {"mxfp4", 32, 17},   {"mxfp4", 32, 16},
      {"nvfp4", 16, 8},     {"mlx2", 32, 8},     {"mlx3", 32, 12},     {"mlx4", 32, 16},    {"mlx5", 32, 20},
      {"mlx6", 32, 24},     {"mlx8", 32, 32},    {"uint2", 32, 8},     {"uint3", 32, 12},   {"uint4", 32, 16},
      {"uint8", 32, 32},    {"int4", 32, 16},    {"int8", 32, 32},     {"fp8", 1, 1},
  });
  return kFacts[static_cast<std::size_t>(format)];
}

constexpr std::string_view name_of(WeightFormat format) {
  return facts_of(format).name;
}

constexpr bool is_float(WeightFormat format) {
  return format <= WeightFormat::bf16;
}

/// The size of one element of a float format.
constexpr std::size_t float_bytes(WeightFormat format) {
  return facts_of(format).bytes;
}

/// Scales that lie in a tensor of their own: row by row, one for each tile of the matrix. The last tiles may be
/// partial.
struct ScaleGrid {
  const std::byte* scales = nullptr;        ///< For mxfp4, a byte that holds an exponent.
  const std::byte* offsets = nullptr;       ///< For the affine formats.
  WeightFormat format = WeightFormat::f32;  ///< The float format of both.
  int tile_rows = 1;
  int tile_columns = 32;  ///< A multiple of 32.
};

/// Rows `first`, `first + step` and so on of a matrix as a file stores it. Its bytes need not be aligned.
struct StoredRows {
  WeightFormat format = WeightFormat::f32;
  const std::byte* data = nullptr;
  ScaleGrid grid;

  /// Both count elements. Only floats may have others than (the number of columns, 1), as a transposed tensor does.
  std::size_t row_stride = 0;
  std::size_t column_stride = 1;

  std::size_t first = 0;
  int step = 1;
  int count = 0;

  int extra_bits = 0;  ///< Where the matrix is quantised to q4_k, 1 makes these rows q5_k, and 2 q6_k.

  /// The number in the stored matrix of one of these rows.
  std::size_t row(int index) const { return first + static_cast<std::size_t>(index) * step; }

  /// `rows` of these rows: every `stride`th, from row `from`.
  StoredRows take(int from, int rows, int stride = 1) const {
    StoredRows some = *this;
    some.first = row(from);
    some.step *= stride;
    some.count = rows;
    return some;
  }
};

/// A matrix for a backend to repack: its parts, one under another. Their formats may differ.
struct MatrixSource {
  std::vector<StoredRows> parts;
  int columns = 0;
  std::optional<WeightFormat> quantize;  ///< q8_0, q4_0 or q4_k. `packed_format` says which parts it changes.
  std::vector<float> bias;               ///< One for each row, or none.
  std::vector<float> importance;         ///< For q4_k, one for each column; or none, if all count alike.
};

}  // namespace quire
