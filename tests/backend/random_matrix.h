#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "backend/packing.h"
#include "base/half.h"
#include "spec/dequantize.h"

namespace quire::testing {

/// Spread over [-1, 1], the same with every standard library.
inline std::vector<float> random_floats(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() >> 8) * 0x1p-23F - 1;
  return values;
}

/// An order of columns, as op::Gather has it.
inline std::vector<float> random_order(std::size_t columns, unsigned seed) {
  std::vector<float> order(columns);
  std::iota(order.begin(), order.end(), 0.0F);
  std::shuffle(order.begin(), order.end(), std::mt19937(seed));
  return order;
}

inline std::vector<WeightFormat> every_format() {
  std::vector<WeightFormat> formats(kWeightFormats);
  for (int index = 0; index < kWeightFormats; ++index) formats[index] = static_cast<WeightFormat>(index);
  return formats;
}

/// Random weights as a file stores them. In a coded format but NVFP4, the first two rows have extreme codes.
class RandomMatrix {
 public:
  /// `grid` gives the type and the tile of scales that lie apart, and whether NVFP4's scale divides.
  RandomMatrix(WeightFormat format, int count, int columns, ScaleGrid grid = {.tile_columns = 64}, unsigned seed = 1)
      : rows{.format = format, .grid = grid, .row_stride = static_cast<std::size_t>(columns), .count = count},
        random_(seed) {
    const FormatFacts facts = facts_of(format);
    if (format != WeightFormat::fp8) rows.grid.tile_rows = 1;
    data_ = is_float(format) ? floats(format, count * columns) : bytes(count * columns / facts.columns * facts.bytes);
    scales_ = floats(grid.format, count * divide_up(columns, 32));
    offsets_ = floats(grid.format, count * divide_up(columns, 32));
    rows.data = data_.data();
    rows.grid.scales = scales_.data();
    rows.grid.offsets = offsets_.data();
    if (format == WeightFormat::mxfp4) {
      for (std::byte& exponent : scales_)
        exponent = static_cast<std::byte>(random_() % 8 == 0 ? random_() % 3 : 120 + random_() % 8);
    }
    if (format == WeightFormat::fp8) remove_e4m3_nans(data_);
    if (format == WeightFormat::nvfp4) remove_e4m3_nans(scales_);
    if (coding_of(format).factor_kind == Coding::Factors::e4m3) {
      rows.grid.tensor_scale = grid.divides ? 1234.567F : 1 / 1234.567F;
      return;
    }
    if (!is_coded(format)) return;
    for (std::size_t at = 0; at < data_.size(); at += facts.bytes) {
      settle(std::span(data_).subspan(at, facts.bytes), at / (data_.size() / count));
    }
  }

  RandomMatrix(const RandomMatrix&) = delete;

  StoredRows rows;

 private:
  static void remove_e4m3_nans(std::vector<std::byte>& codes) {
    for (std::byte& code : codes) code = (code & std::byte{0x7F}) == std::byte{0x7F} ? std::byte{} : code;
  }

  std::vector<std::byte> bytes(std::size_t count) {
    std::vector<std::byte> made(count);
    for (std::byte& byte : made) byte = static_cast<std::byte>(random_());
    return made;
  }

  std::vector<std::byte> floats(WeightFormat format, std::size_t count) {
    std::vector<std::byte> made(count * float_bytes(format));
    std::byte* to = made.data();
    for (const float value : random_floats(count, random_())) {
      const auto whole = std::bit_cast<std::uint32_t>(value);
      const std::uint32_t bits = format == WeightFormat::f16    ? to_f16(value)
                                 : format == WeightFormat::bf16 ? whole >> 16
                                                                : whole;
      std::memcpy(std::exchange(to, to + float_bytes(format)), &bits, float_bytes(format));
    }
    return made;
  }

  /// Random bytes can spell a scale that is huge, or no number at all.
  void settle(std::span<std::byte> block, std::size_t row) {
    RowCodes codes(rows.format, Scaling::of(rows), facts_of(rows.format).columns);
    StoredRows alone = rows;
    alone.data = block.data();
    const auto modest = [&] {
      codes.read(alone, 0);
      return std::abs(codes.scaling.value(codes.scales[0])) <= 4 &&
             std::abs(codes.scaling.value(codes.offsets[0])) <= 4;
    };
    while (!modest()) std::ranges::copy(bytes(block.size()), block.begin());
    if (row > 1) return;
    for (std::byte& byte : block) {
      const std::byte before = std::exchange(byte, row == 0 ? std::byte{0xFF} : std::byte{0x80});
      if (!modest()) byte = before;
    }
  }

  std::mt19937 random_;
  std::vector<std::byte> data_;
  std::vector<std::byte> scales_;
  std::vector<std::byte> offsets_;
};

/// A packed matrix with its memory.
struct Packed {
  explicit Packed(const MatrixSource& source)
      : matrix(PackedMatrix::shaped_for(source)), memory(matrix.bytes()), bias(source.bias) {
    matrix.data = memory.data();
    for (int panel = 0; panel < matrix.panels(); ++panel) pack_panel(source, matrix.panel(panel));
    if (bias.empty()) return;
    bias.resize(round_up(matrix.rows, kPanelRows));
    matrix.bias = bias.data();
  }

  Packed(const Packed&) = delete;

  std::vector<float> row(int index) const {
    std::vector<float> values(matrix.columns);
    unpack_row(matrix, index, values.data());
    return values;
  }

  PackedMatrix matrix;
  std::vector<std::byte> memory;
  std::vector<float> bias;
};

inline std::vector<float> dequantized(const StoredRows& rows, int index, int columns) {
  std::vector<float> values(columns);
  dequantize_row(rows, index, columns, values.data());
  return values;
}

}  // namespace quire::testing
