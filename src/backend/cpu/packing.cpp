#include "backend/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "base/half.h"

namespace quire::cpu {
namespace {

using Values = std::array<float, kBlockColumns>;
using Codes = std::array<std::uint8_t, kBlockColumns>;

template <typename Element>
Element load(const std::byte* bytes, std::size_t index) {
  Element element;
  std::memcpy(&element, bytes + index * sizeof element, sizeof element);
  return element;
}

template <typename Element>
void store(std::byte* bytes, std::size_t index, Element element) {
  std::memcpy(bytes + index * sizeof element, &element, sizeof element);
}

/// Up to 32 elements of one stored row.
struct Piece {
  const StoredRows& rows;
  std::size_t start;
  int count;

  template <typename Element>
  std::array<Element, kBlockColumns> raw() const {
    std::array<Element, kBlockColumns> elements{};
    if (rows.column_stride == 1 && count == kBlockColumns) {
      std::memcpy(elements.data(), rows.data + start * sizeof(Element), sizeof elements);
    } else {
      for (int at = 0; at < count; ++at) elements[at] = load<Element>(rows.data, start + at * rows.column_stride);
    }
    return elements;
  }

  Values values() const {
    if (rows.format == WeightFormat::f32) return raw<float>();
    Values widened;
    if (rows.format == WeightFormat::f16) {
      std::ranges::transform(raw<std::uint16_t>(), widened.begin(), [](auto bits) { return from_f16(bits); });
    } else {
      std::ranges::transform(raw<std::uint16_t>(), widened.begin(), [](auto bits) { return from_bf16(bits); });
    }
    return widened;
  }
};

template <typename Element>
void put_floats(std::byte* block, int lane, const std::array<Element, kBlockColumns>& elements) {
  for (int column = 0; column < kBlockColumns; ++column) store(block, column * kPanelRows + lane, elements[column]);
}

void put_codes(std::byte* block, int lane, std::uint16_t scale, const Codes& codes, int quads) {
  store(block, lane, scale);
  for (int quad = 0; quad < quads; ++quad) {
    std::memcpy(block + kScaleBytes + quad * kQuadBytes + lane * 4, &codes[quad * 4], 4);
  }
}

void put_nibbles(std::byte* block, int lane, std::uint16_t scale, Codes codes) {
  for (int column = 0; column < 16; ++column) codes[column] |= codes[column + 16] << 4;
  put_codes(block, lane, scale, codes, 4);
}

/// Magnitudes order as their bits do, and integer maxima vectorise.
float largest_magnitude(const Values& values) {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(value)));
  return std::bit_cast<float>(largest);
}

Codes quantize(const Values& values, std::uint16_t scale, int lowest, int highest, int offset) {
  const float inverse = from_f16(scale) == 0 ? 0 : 1 / from_f16(scale);
  Codes codes;
  for (int column = 0; column < kBlockColumns; ++column) {
    codes[column] = std::clamp(round_to_int(values[column] * inverse), lowest, highest) + offset;
  }
  return codes;
}

void put_q8_0(std::byte* block, int lane, const Values& values) {
  const std::uint16_t scale = to_f16(largest_magnitude(values) / 127);
  put_codes(block, lane, scale, quantize(values, scale, -127, 127, 0), 8);
}

/// The scale takes a sign, so that the largest weight lands on -8, the one level without an opposite.
void put_q4_0(std::byte* block, int lane, const Values& values) {
  const float largest = largest_magnitude(values);
  const std::uint16_t scale = to_f16(largest / (std::ranges::count(values, largest) > 0 ? -8.0F : 8.0F));
  put_nibbles(block, lane, scale, quantize(values, scale, -8, 7, 8));
}

void put_mxfp4(std::byte* block, int lane, const Piece& piece) {
  Codes codes;
  for (int column = 0; column < kBlockColumns; ++column) {
    codes[column] = load<std::uint8_t>(piece.rows.data, (piece.start + column) / 2) >> (column % 2 * 4) & 0xF;
  }
  // The bf16 for 2^(exponent - 128). The two smallest are subnormal.
  const unsigned exponent = load<std::uint8_t>(piece.rows.grid.scales, piece.start / kBlockColumns);
  put_nibbles(block, lane, exponent < 2 ? 0x20U << exponent : (exponent - 1) << 7, codes);
}

void put(WeightFormat format, std::byte* block, int lane, const Piece& piece) {
  switch (format) {
    case WeightFormat::f32:
      return put_floats(block, lane, piece.values());
    case WeightFormat::f16:
    case WeightFormat::bf16:
      return put_floats(block, lane, piece.raw<std::uint16_t>());
    case WeightFormat::q8_0:
      return put_q8_0(block, lane, piece.values());
    case WeightFormat::q4_0:
      return put_q4_0(block, lane, piece.values());
    default:
      return put_mxfp4(block, lane, piece);
  }
}

float weight_at(WeightFormat format, const std::byte* block, int lane, int column) {
  const auto code = [&](int at) {
    return load<std::uint8_t>(block + kScaleBytes + at / 4 * kQuadBytes, lane * 4 + at % 4);
  };
  const auto nibble = [&] { return code(column % 16) >> (column / 16 * 4) & 0xF; };
  const auto half = [&](int index) { return load<std::uint16_t>(block, index); };
  switch (format) {
    case WeightFormat::f32:
      return load<float>(block, column * kPanelRows + lane);
    case WeightFormat::f16:
      return from_f16(half(column * kPanelRows + lane));
    case WeightFormat::bf16:
      return from_bf16(half(column * kPanelRows + lane));
    case WeightFormat::q8_0:
      return from_f16(half(lane)) * static_cast<std::int8_t>(code(column));
    case WeightFormat::q4_0:
      return from_f16(half(lane)) * (nibble() - 8);
    default:
      return from_bf16(half(lane)) * kMxfp4Doubled[nibble()];
  }
  return 0;
}

}  // namespace

PackedMatrix PackedMatrix::shaped_for(const MatrixSource& source) {
  PackedMatrix matrix{.format = source.parts.front().format, .columns = source.columns};
  for (const StoredRows& part : source.parts) {
    matrix.rows += part.count;
    if (part.format != matrix.format) matrix.format = WeightFormat::f32;
  }
  if (is_float(matrix.format)) matrix.format = source.quantize.value_or(matrix.format);
  return matrix;
}

void pack_panel(const MatrixSource& source, const PackedMatrix& matrix, int panel) {
  for (int lane = 0; lane < std::min(kPanelRows, matrix.rows - panel * kPanelRows); ++lane) {
    int row = panel * kPanelRows + lane;
    auto part = source.parts.begin();
    for (; row >= part->count; ++part) row -= part->count;

    std::byte* block = matrix.panel(panel);
    for (int column = 0; column < matrix.columns; column += kBlockColumns, block += block_bytes(matrix.format)) {
      const std::size_t start = part->row(row) * part->row_stride + column * part->column_stride;
      put(matrix.format, block, lane, {*part, start, std::min(kBlockColumns, matrix.columns - column)});
    }
  }
}

void unpack_row(const PackedMatrix& matrix, int row, float* out) {
  for (int column = 0; column < matrix.columns; ++column) {
    const std::byte* block = matrix.panel(row / kPanelRows) + column / kBlockColumns * block_bytes(matrix.format);
    out[column] = weight_at(matrix.format, block, row % kPanelRows, column % kBlockColumns);
  }
}

}  // namespace quire::cpu
