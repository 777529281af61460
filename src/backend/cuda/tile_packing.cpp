#include "backend/cuda/tile_packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "base/half.h"

namespace quire::cuda {
namespace {

using Word = std::uint32_t;
using Values = TileForm::Values;
using Scales = TileForm::Scales;

constexpr Word kEachByte = 0x01010101;

/// One row of a tile: [16 columns][lane], four codes to a word.
using TileRow = std::array<std::array<Word, 4>, kCodeTileColumns / 16>;

template <typename Value>
void put_value(std::byte* to, const Value& value) {
  std::memcpy(to, &value, sizeof value);
}

constexpr int tile_columns(const TileForm& form) {
  return form.arithmetic == Arithmetic::floats ? kFloatTileColumns : kCodeTileColumns;
}

Arithmetic arithmetic_of(PackedForm packed) {
  const Coding coding = coding_of(packed.format);
  if (!is_coded(packed.format)) return Arithmetic::floats;
  if (coding.group_columns == 16) return coding.offsets ? Arithmetic::paired_offset : Arithmetic::paired;
  if (!coding.offsets) return Arithmetic::scaled;
  return packed.scaling.type == Scaling::Type::f32 ? Arithmetic::offset_f32 : Arithmetic::offset;
}

Values values_of(WeightFormat format) {
  if (is_float(format)) return std::array{Values::f32, Values::f16, Values::bf16}[static_cast<int>(format)];
  if (format == WeightFormat::fp8) return Values::e4m3;
  return coding_of(format).levels == Coding::Levels::even ? Values::codes : Values::table;
}

TileForm tile_form_of(PackedForm packed) {
  const Coding coding = coding_of(packed.format);
  constexpr std::array kScales{Scales::f32, Scales::f16, Scales::bf16, Scales::exponent};
  TileForm form{.arithmetic = arithmetic_of(packed),
                .values = values_of(packed.format),
                .scales = coding.factor_bits != 0 ? Scales::factors : kScales[static_cast<int>(packed.scaling.type)],
                .bits = static_cast<std::uint8_t>(coding.bits)};
  const unsigned blocks = tile_columns(form) / kBlockColumns;
  form.set_shift = std::countr_zero(blocks | packed.span_blocks());
  const int scale_bytes = is_float(packed.format) ? 0 : (blocks >> form.set_shift) * packed.scaling.bytes();
  // A signed factor is widened to a byte. Pairs of a scale's and an offset's stay as narrow as they are.
  const int factor_bytes = coding.factors() / 2 * (coding.offsets ? coding.factor_bits : 8) / 8;
  form.scales_at = kStripRows * tile_columns(form) * coding.bits / 8;
  form.offsets_at = form.scales_at + kStripRows * scale_bytes;
  form.factors_at = form.offsets_at + (coding.offsets ? kStripRows * scale_bytes : 0);
  form.bytes = form.factors_at + kStripRows * factor_bytes;
  if (form.values == Values::table) {
    std::array<std::uint8_t, 16> levels = coding.table();
    for (std::uint8_t& level : levels) level -= coding.zero;
    std::memcpy(form.table, levels.data(), sizeof levels);
  }
  if (form.values == Values::codes) form.code_shift = 8 - coding.bits;
  std::ranges::fill(form.sum_starts, std::bit_cast<std::int32_t>(std::ldexp(1.5F, 23 - form.code_shift)));
  return form;
}

/// Writes bits [kLowest, kLowest + kWidth) of a row's codes, and gives the next plane.
template <int kWidth, int kLowest>
std::byte* put_plane(const TileRow& codes, int row, std::byte* plane) {
  constexpr int kFields = 8 / kWidth;
  std::array<std::array<Word, kWidth>, 4> lanes{};
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
    for (int lane = 0; lane < 4; ++lane) {
      const Word bits = codes[field][lane] >> kLowest & ((1U << kWidth) - 1) * kEachByte;
      lanes[lane][field / kFields] |= bits << (8 - kWidth - field % kFields * kWidth);
    }
  }
  put_value(plane + row * sizeof lanes, lanes);
  return plane + kWidth * kPlaneBytes;
}

/// The place of one of a lane's words, in a tile of bytes.
constexpr int word_offset(int row, int lane, int word) {
  return word / 2 * 2 * kPlaneBytes + (row % 8 * 4 + lane) * 16 + (word % 2 * 2 + row / 8) * 4;
}

void put_planes(const TileRow& codes, int bits, int row, std::byte* tile) {
  if (bits == 2) put_plane<2, 0>(codes, row, tile);
  if (bits == 3) put_plane<1, 0>(codes, row, put_plane<2, 1>(codes, row, tile));
  if (bits == 4) put_plane<4, 0>(codes, row, tile);
  if (bits == 5) put_plane<1, 0>(codes, row, put_plane<4, 1>(codes, row, tile));
  if (bits == 6) put_plane<2, 0>(codes, row, put_plane<4, 2>(codes, row, tile));
  if (bits != 8) return;
  for (int field = 0; field < 8; ++field) {
    for (int lane = 0; lane < 4; ++lane) put_value(tile + word_offset(row, lane, field), codes[field][lane]);
  }
}

void put_table_indices(const TileRow& codes, int row, std::byte* tile) {
  const auto nibbles = [](Word bytes) {
    const Word pairs = bytes | bytes >> 4;
    return (pairs & 0xFF) | (pairs >> 8 & 0xFF00);
  };
  std::array<std::array<Word, kTileBlocks>, 4> lanes;
  for (int lane = 0; lane < 4; ++lane) {
    for (int block = 0; block < kTileBlocks; ++block) {
      lanes[lane][block] = nibbles(codes[2 * block][lane]) | nibbles(codes[2 * block + 1][lane]) << 16;
    }
  }
  put_value(tile + row * sizeof lanes, lanes);
}

/// `values` is a row, padded to whole tiles.
template <typename Element>
void put_float_planes(const std::vector<Element>& values, int row, const TileForm& form, std::byte* strip) {
  constexpr int kWords = 4 * sizeof(Element);
  const auto* from = reinterpret_cast<const std::byte*>(values.data());
  std::byte* tile = strip + kFloatStripHeaderBytes;
  for (std::size_t column = 0; column < values.size(); column += kFloatTileColumns, tile += form.bytes) {
    for (int lane = 0; lane < 4; ++lane) {
#pragma GCC unroll 16
      for (int word = 0; word < kWords; ++word, from += sizeof(Word)) {
        std::memcpy(tile + word_offset(row, lane, word), from, sizeof(Word));
      }
    }
  }
}

/// Writes the power of two that takes `largest` to just under 2^15.
void put_row_factor(float largest, int row, std::byte* strip) {
  put_value(strip + row * sizeof(float), std::ldexp(1.0F, 14 - std::clamp(std::ilogb(largest), -64, 127)));
}

constexpr int scale_index(int set, int row) {
  return set * kStripRows + row % 8 * 2 + row / 8;
}

}  // namespace

StripPacker::StripPacker(const MatrixSource& source, const PackedMatrix::Band& band)
    : source_(source),
      band_(band),
      coding_(coding_of(band.form.format)),
      form_(tile_form_of(band.form)),
      tiles_(divide_up(source.columns, tile_columns(form_))) {}

void StripPacker::pack(int strip, std::byte* out) const {
  std::memset(out, 0, strip_bytes());
  const WeightFormat format = band_.form.format;
  const int rows = std::min(kStripRows, band_.rows - strip * kStripRows);
  for_each_part(source_, band_.first_row + strip * kStripRows, rows, [&](const StoredRows& part, int first) {
    if (format == WeightFormat::f32) return put_floats<std::uint32_t>(part, first, out);
    if (is_float(format)) return put_floats<std::uint16_t>(part, first, out);
    RowCoder coder(source_, part, band_.form);
    for (int row = 0; row < part.count; ++row) {
      is_coded(format) ? put_codes(coder.read(row), first + row, out) : put_fp8(coder.read(row), first + row, out);
    }
  });
}

template <typename Element>
void StripPacker::put_floats(const StoredRows& part, int first, std::byte* strip) const {
  constexpr Element kMagnitude = std::numeric_limits<Element>::max() >> 1;
  std::vector<Element> values(static_cast<std::size_t>(tiles_) * kFloatTileColumns);
  for (int row = 0; row < part.count; ++row) {
    const std::byte* from = part.data + part.row(row) * part.row_stride * sizeof(Element);
    if (part.column_stride == 1) {
      std::memcpy(values.data(), from, source_.columns * sizeof(Element));
    } else {
      for (int column = 0; column < source_.columns; ++column) {
        std::memcpy(&values[column], from + column * part.column_stride * sizeof(Element), sizeof(Element));
      }
    }
    put_float_planes(values, first + row, form_, strip);

    // Magnitudes order as their bits do. An f16 needs no factor but 1.
    Element largest = 0;
    for (const Element value : values) largest = std::max<Element>(largest, value & kMagnitude);
    const auto widened = std::bit_cast<float>(Word{largest} << (32 - 8 * sizeof(Element)));
    put_row_factor(form_.values == Values::f16 ? 0x1p14F : widened, first + row, strip);
  }
}

/// As on the CPU, the kernels do not tell e4m3's NaN from a number, so it passes to the scale.
void StripPacker::put_fp8(const RowCodes& codes, int row, std::byte* strip) const {
  constexpr float kLargestE4m3 = 448;
  std::vector<std::uint8_t> values = codes.codes;
  values.resize(static_cast<std::size_t>(tiles_) * kFloatTileColumns);
  put_float_planes(values, row, form_, strip);

  const int set_columns = kBlockColumns << form_.set_shift;
  float largest = 0;
  for (int column = 0; column < codes.columns; column += set_columns) {
    std::uint8_t top = 0;
    for (int at = column; at < column + set_columns; ++at) top = std::max<std::uint8_t>(top, values[at] & 0x7F);
    const float scale = codes.scaling.value(codes.scales[column / codes.scaling.columns]);
    largest = std::max(largest, std::abs(scale) * kLargestE4m3);
    std::byte* scales = strip + kFloatStripHeaderBytes + column / kFloatTileColumns * form_.bytes + form_.scales_at;
    put_value(scales + scale_index(column % kFloatTileColumns / set_columns, row) * sizeof(float),
              top == 0x7F ? std::numeric_limits<float>::quiet_NaN() : scale);
  }
  put_row_factor(largest, row, strip);
}

void StripPacker::put_codes(const RowCodes& codes, int row, std::byte* strip) const {
  // A zero is half of the codes' range, so flipping the top bit subtracts it.
  const Word flip = form_.values == Values::codes ? coding_.zero * kEachByte : 0;
  std::byte* tile = strip;
  for (int column = 0; column < codes.columns; column += kCodeTileColumns, tile += form_.bytes) {
    TileRow words{};
    std::memcpy(words.data(), &codes.codes[column], std::min(sizeof words, codes.codes.size() - column));
    for (auto& lanes : words) {
      for (Word& word : lanes) word ^= flip;
    }
    form_.values == Values::table ? put_table_indices(words, row, tile) : put_planes(words, form_.bits, row, tile);
    put_scales(codes, row, column, tile);
    if (form_.scales == Scales::factors) put_factors(codes, row, column, tile);
  }
}

void StripPacker::put_scales(const RowCodes& codes, int row, int first_column, std::byte* tile) const {
  const int bytes = codes.scaling.bytes();
  const auto put = [&](std::byte* to, Word bits) {
    if (bytes == 2) return put_value<std::uint16_t>(to, bits);
    bytes == 1 ? put_value<std::uint8_t>(to, bits) : put_value(to, bits);
  };
  for (int set = 0; set < kTileBlocks >> form_.set_shift; ++set) {
    const int column = first_column + (set * kBlockColumns << form_.set_shift);
    if (column >= codes.columns) return;
    const int span = column / codes.scaling.columns;
    const int at = scale_index(set, row) * bytes;
    put(tile + form_.scales_at + at, codes.scales[span]);
    if (coding_.offsets) put(tile + form_.offsets_at + at, codes.offsets[span]);
  }
}

/// A group has a byte. It holds a signed factor plus 128; or the scale's factor, and above it as many of the offset's
/// highest bits as fit. The four that are left of a 6-bit factor follow, rows `r` and `r + 8` sharing a byte.
void StripPacker::put_factors(const RowCodes& codes, int row, int first_column, std::byte* tile) const {
  const int groups = kCodeTileColumns / coding_.group_columns;
  const std::uint8_t* of_scale = &codes.factors[first_column / Coding::kFactorSpan * coding_.factors() +
                                                first_column / kCodeTileColumns % 2 * groups];
  std::byte* words = tile + form_.factors_at;
  for (int group = 0; group < groups; ++group) {
    std::byte& own = words[(group / 4 * kStripRows + row) * sizeof(Word) + group % 4];
    if (!coding_.offsets) {
      own = static_cast<std::byte>(of_scale[group] - coding_.factor_zero + 128);
      continue;
    }
    const int of_offset = of_scale[2 * groups + group];
    const int left = 2 * coding_.factor_bits - 8;
    own = static_cast<std::byte>(of_scale[group] | of_offset >> left << coding_.factor_bits);
    if (left == 0) continue;
    words[(kStripRows + row % 8) * sizeof(Word) + group] |= static_cast<std::byte>((of_offset & 15) << row / 8 * 4);
  }
}

}  // namespace quire::cuda
