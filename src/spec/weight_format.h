#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace quire {

class MappedFile;
using MappedFiles = std::vector<std::shared_ptr<const MappedFile>>;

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

/// How the codes of a format with a ScaleGrid lie in their tensor. A stream of codes starts at the lowest bit.
enum class CodeLayout {
  rows,          ///< Each row is a stream.
  signed_bytes,  ///< The same, of bytes that are 128 less than their codes.
  gptq,          ///< Each row is a stream of 32-bit words, and a word of every row comes before the next of any.
  awq,           ///< Column by column. A word has eight rows, in the order 0, 2, 4, 6, 1, 3, 5, 7.
};

/// How the zero points of the `uint` formats lie in their tensor.
enum class ZeroLayout {
  bytes,           ///< One for each scale.
  signed_bytes,    ///< The same, counting from the middle of the range.
  middle,          ///< There is no tensor, as all are in the middle.
  packed_columns,  ///< Each column of tiles is a stream of words, and a word of every column comes before the next.
  awq,             ///< Each column of tiles is as a column of AWQ's codes.
  gptq,            ///< Each column of tiles is a stream of words.
  gptq_less_one,   ///< The same, with 1 taken from each zero point.
  gptq_less_ones,  ///< The same, but taken from a word at once, so that they borrow. Not so at 3 bits.
};

/// Scales that lie in a tensor of their own: row by row, one for each tile of the matrix. The last tiles may be
/// partial. The tiles of mxfp4 and nvfp4 are fixed, at 32 and 16 columns of one row.
struct ScaleGrid {
  const std::byte* scales = nullptr;        ///< For mxfp4, a byte that holds an exponent. For nvfp4, an e4m3.
  const std::byte* offsets = nullptr;       ///< For the affine formats; or zero points.
  WeightFormat format = WeightFormat::f32;  ///< The float format of scales and affine offsets.
  int tile_rows = 1;
  int tile_columns = 32;  ///< A multiple of 32.

  std::size_t transposed_rows = 0;  ///< If not 0, the tiles are stored column by column, and a column has so many.
  bool exponents = false;           ///< The f32 scales are stored as bytes, which mean 2^(byte - 127).
  ZeroLayout zeros = ZeroLayout::bytes;

  float tensor_scale = 1;  ///< For both kinds of NVFP4: what the e4m3s are multiplied by,
  bool divides = false;    ///< or divided by.
};

/// Rows `first`, `first + step` and so on of a matrix as a file stores it. Its bytes need not be aligned.
struct StoredRows {
  WeightFormat format = WeightFormat::f32;
  const std::byte* data = nullptr;
  ScaleGrid grid;

  /// Both count elements. They are (the columns with any padding, 1), or (1, the rows) for a transposed tensor: one of
  /// floats or fp8, or in the layout of GPTQ or AWQ.
  std::size_t row_stride = 0;
  std::size_t column_stride = 1;

  std::size_t first = 0;
  int step = 1;
  int count = 0;

  int extra_bits = 0;  ///< Where the matrix is quantised to q4_k, 1 makes these rows q5_k, and 2 q6_k.

  CodeLayout layout = CodeLayout::rows;

  /// If not empty, column `i` of these rows is the stored column `order[i]`. The tiles are those of the new order.
  std::span<const int> order;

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

  /// If the parts lie in the mappings of these, a backend may read them from there later instead of copying them now.
  std::shared_ptr<const MappedFiles> files;
  bool is_expert = false;  ///< Only an op::Experts uses it.
};

}  // namespace quire
