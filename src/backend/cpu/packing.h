#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/index.h"
#include "base/weight_format.h"

namespace quire::cpu {

/// A matrix is cut into panels of 32 rows, and a panel into blocks of 32 columns. Within a block, a vector's lanes hold
/// different rows. So each output is summed in column order whatever the vector's width or the number of tokens.
///
///     floats        [32 columns][32 rows]
///     q8_0          f16 scales [32 rows], then int8 [8 quads][32 rows][4 columns]
///     q4_0, mxfp4   scales [32 rows], then bytes [4 quads][32 rows][4 columns]; high nibbles are 16 columns further
///
/// The scales of mxfp4 are bf16, and halved to match `kMxfp4Doubled`.
inline constexpr int kPanelRows = 32;
inline constexpr int kBlockColumns = 32;
inline constexpr int kScaleBytes = kPanelRows * 2;
inline constexpr int kQuadBytes = kPanelRows * 4;

/// Twice the value of each mxfp4 code.
inline constexpr std::array<std::int8_t, 16> kMxfp4Doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

constexpr std::size_t block_bytes(WeightFormat format) {
  if (is_float(format)) return kPanelRows * kBlockColumns * float_bytes(format);
  return kScaleBytes + kQuadBytes * (format == WeightFormat::q8_0 ? 8 : 4);
}

/// What a kernel adds to a weight's integer value, for instructions that want one side unsigned.
constexpr int unsigned_offset(WeightFormat format) {
  return format == WeightFormat::q8_0 ? 128 : format == WeightFormat::q4_0 ? 8 : 12;
}

/// Repacked weights, padded with zeros to whole panels and blocks. It does not own its memory.
struct PackedMatrix {
  WeightFormat format = WeightFormat::f32;
  int rows = 0;
  int columns = 0;
  std::byte* data = nullptr;
  const float* bias = nullptr;  ///< Padded to whole panels, or null.

  /// The shape that `source` packs to.
  static PackedMatrix shaped_for(const MatrixSource& source);

  int panels() const { return divide_up(rows, kPanelRows); }
  int blocks() const { return divide_up(columns, kBlockColumns); }
  std::size_t panel_bytes() const { return blocks() * block_bytes(format); }
  std::size_t bytes() const { return panels() * panel_bytes(); }
  std::byte* panel(int index) const { return data + index * panel_bytes(); }
};

/// Fills one panel, which must be zeroed, quantising if `source` asks for that.
void pack_panel(const MatrixSource& source, const PackedMatrix& matrix, int panel);

/// Writes one row's `columns` values.
void unpack_row(const PackedMatrix& matrix, int row, float* out);

}  // namespace quire::cpu
