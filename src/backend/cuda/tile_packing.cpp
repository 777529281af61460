#include "backend/cuda/tile_packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "base/half.h"

namespace quire::cuda {
namespace {

using Word = std::uint32_t;
using Values = TileForm::Values;
using Scales = TileForm::Scales;

constexpr Word kEachByte = 0x01010101;

/// A word for each of a row's four lanes.
using Lanes = Word __attribute__((vector_size(16)));

/// One row of a tile, 16 codes to an element.
using TileRow = std::array<Lanes, kCodeTileColumns / 16>;

template <typename Value>
Value get_value(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename Value>
void put_value(std::byte* to, const Value& value) {
  std::memcpy(to, &value, sizeof value);
}

/// Writes one row of a plane, where a lane's words lie together.
template <std::size_t kWords>
void put_by_lane(const std::array<Lanes, kWords>& words, int row, std::byte* plane) {
  const auto low = [](Lanes left, Lanes right) { return __builtin_shufflevector(left, right, 0, 4, 1, 5); };
  const auto high = [](Lanes left, Lanes right) { return __builtin_shufflevector(left, right, 2, 6, 3, 7); };
  std::byte* to = plane + row * sizeof words;
  if constexpr (kWords == 1) {
    put_value(to, words);
  } else if constexpr (kWords == 2) {
    put_value(to, std::array{low(words[0], words[1]), high(words[0], words[1])});
  } else {
    const std::array even{low(words[0], words[2]), high(words[0], words[2])};
    const std::array odd{low(words[1], words[3]), high(words[1], words[3])};
    put_value(to, std::array{low(even[0], odd[0]), high(even[0], odd[0]), low(even[1], odd[1]), high(even[1], odd[1])});
  }
}

/// Writes bits [kLowest, kLowest + kWidth) of a row's codes, and gives the next plane.
template <int kWidth, int kLowest>
std::byte* put_plane(const TileRow& codes, int row, std::byte* plane) {
  constexpr int kFields = 8 / kWidth;
  std::array<Lanes, kWidth> words{};
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
    const Lanes bits = codes[field] >> kLowest & ((1U << kWidth) - 1) * kEachByte;
    words[field / kFields] |= bits << (8 - kWidth - field % kFields * kWidth);
  }
  put_by_lane(words, row, plane);
  return plane + kWidth * kPlaneBytes;
}

void put_planes(const TileRow& codes, int bits, int row, std::byte* tile) {
  if (bits == 2) put_plane<2, 0>(codes, row, tile);
  if (bits == 3) put_plane<1, 0>(codes, row, put_plane<2, 1>(codes, row, tile));
  if (bits == 4) put_plane<4, 0>(codes, row, tile);
  if (bits == 5) put_plane<1, 0>(codes, row, put_plane<4, 1>(codes, row, tile));
  if (bits == 6) put_plane<2, 0>(codes, row, put_plane<4, 2>(codes, row, tile));
  if (bits != 8) return;
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) put_value<Word>(tile + word_offset(row, lane, field), codes[field][lane]);
  }
}

void put_table_indices(const TileRow& codes, int row, std::byte* tile) {
  const auto nibbles = [](Lanes bytes) {
    const Lanes pairs = bytes | bytes >> 4;
    return (pairs & 0xFF) | (pairs >> 8 & 0xFF00);
  };
  const auto word = [&](int block) { return nibbles(codes[2 * block]) | nibbles(codes[2 * block + 1]) << 16; };
  put_by_lane(std::array{word(0), word(1), word(2), word(3)}, row, tile);
}

/// `indices` are one row's in a tile.
void put_codebook_indices(const std::uint16_t* indices, const TileCodebook& codebook, int row, std::byte* tile) {
  const int row_shares = codebook.shares() / kStripRows;
  for (int own = 0; own < row_shares; ++own) {
    const int share = row * row_shares + own;
    const int first_bit = 2 * share * codebook.high_bits;
    std::byte* high_word = tile + codebook.high_bits_at() + first_bit / 8 * sizeof(Word);
    Word highs = 0;
    for (int field = 0; field < 8; ++field) {
      const Word index = indices[field * row_shares + own];
      put_value(tile + 8 * share + field, static_cast<std::uint8_t>(index));
      highs |= index >> 8 << (field % 4 * 8 + field / 4 * codebook.high_bits);
    }
    if (codebook.high_bits != 0) put_value(high_word, get_value<Word>(high_word) | highs << first_bit % 8);
  }
}

/// `signs` are one row's in a tile.
void put_signs(const std::uint8_t* signs, int row, std::byte* plane) {
  Lanes words{};
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
    const Word bits = get_value<std::uint16_t>(signs + 2 * field);
    Lanes spread = Lanes{bits, bits >> 4, bits >> 8, bits >> 12} & 15;
    spread = (spread | spread << 6) & 0x0303;
    spread = (spread | spread << 3) & 0x1111;
    words |= spread << (field / 4 * 16 + field % 4);
  }
  put_by_lane(std::array{words}, row, plane);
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

/// Rows `r` and `r + 8` share word `r`, and have the low and the high half of each byte.
void add_nibbles(Word nibbles, int row, std::byte* words) {
  std::byte* shared = words + row % 8 * sizeof(Word);
  put_value(shared, get_value<Word>(shared) | nibbles << row / 8 * 4);
}

}  // namespace

StripPacker::StripPacker(const MatrixSource& source, const PackedMatrix::Band& band)
    : source_(source),
      band_(band),
      coding_(coding_of(band.form.format)),
      form_(tile_form_of(band.form, source.columns)),
      tiles_(divide_up(source.columns, tile_columns(form_))) {
  for (int column = 0; column < source.columns; column += kBlockColumns << form_.set_shift) {
    set_spans_.push_back(column / band.form.scaling.columns);
  }
}

void StripPacker::pack(int strip, std::byte* out) const {
  std::memset(out, 0, strip_bytes());
  const WeightFormat format = band_.form.format;
  const int rows = std::min(kStripRows, band_.rows - strip * kStripRows);
  for_each_part(source_, band_.first_row + strip * kStripRows, rows, [&](const StoredRows& part, int first) {
    if (format == WeightFormat::f32) return put_floats<std::uint32_t>(part, first, out);
    if (is_float(format)) return put_floats<std::uint16_t>(part, first, out);
    RowCoder coder(source_, part, band_.form);
    for (int row = 0; row < part.count; ++row) {
      is_coded(format) ? put_integers(coder.read(row), first + row, out) : put_fp8(coder.read(row), first + row, out);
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
    for (std::size_t at = 0; at < values.size(); at += kFloatTileColumns) {
      for (const Element value : std::span(values).subspan(at).template first<kFloatTileColumns>()) {
        largest = std::max<Element>(largest, value & kMagnitude);
      }
    }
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
    for (int at = column; at < column + set_columns; at += kBlockColumns) {
      for (const std::uint8_t code : std::span(values).subspan(at).first<kBlockColumns>())
        top = std::max<std::uint8_t>(top, code & 0x7F);
    }
    const float scale = codes.scaling.value(codes.scales[column / codes.scaling.columns]);
    largest = std::max(largest, std::abs(scale) * kLargestE4m3);
    std::byte* scales = strip + kFloatStripHeaderBytes + column / kFloatTileColumns * form_.bytes + form_.scales_at;
    put_value(scales + scale_index(column % kFloatTileColumns / set_columns, row) * sizeof(float),
              top == 0x7F ? std::numeric_limits<float>::quiet_NaN() : scale);
  }
  put_row_factor(largest, row, strip);
}

void StripPacker::put_integers(const RowCodes& codes, int row, std::byte* strip) const {
  coding_.has_codebook() ? put_indices(codes, row, strip) : put_codes(codes, row, strip);
  const auto put = [&](const std::vector<Word>& scales, int bytes, std::byte* first_sets) {
    if (bytes == 1) return put_scales<std::uint8_t>(scales, row, first_sets);
    if (bytes == 2) return put_scales<std::uint16_t>(scales, row, first_sets);
    put_scales<Word>(scales, row, first_sets);
  };
  put(codes.scales, codes.scaling.bytes(), strip + form_.scales_at);
  if (coding_.offsets) put(codes.offsets, codes.scaling.offset_bytes(), strip + form_.offsets_at);
  if (coding_.factor_bits != 0) put_factors(codes, row, strip);
}

/// Such a row is whole spans, and so whole tiles.
void StripPacker::put_indices(const RowCodes& codes, int row, std::byte* strip) const {
  const TileCodebook codebook = form_.codebook;
  const int tile_entries = kCodeTileColumns / coding_.codebook.columns;
  for (int number = 0; number < tiles_; ++number) {
    std::byte* tile = strip + number * form_.bytes;
    put_codebook_indices(&codes.indices[number * tile_entries], codebook, row, tile);
    if (codebook.signs) put_signs(&codes.signs[number * kCodeTileColumns / 8], row, tile + codebook.signs_at());
  }
}

void StripPacker::put_codes(const RowCodes& codes, int row, std::byte* strip) const {
  // A zero is half of the codes' range, so flipping the top bit subtracts it.
  const Word flip = form_.values == Values::codes ? coding_.zero * kEachByte : 0;
  std::byte* tile = strip;
  for (int column = 0; column < codes.columns; column += kCodeTileColumns, tile += form_.bytes) {
    TileRow words;
    if (const std::size_t left = codes.codes.size() - column; left >= sizeof words) {
      words = get_value<TileRow>(&codes.codes[column]);
    } else {
      words = {};
      std::memcpy(words.data(), &codes.codes[column], left);
    }
#pragma GCC unroll 8
    for (Lanes& lanes : words) lanes ^= flip;
    form_.values == Values::table ? put_table_indices(words, row, tile) : put_planes(words, form_.bits, row, tile);
  }
}

template <typename Scale>
void StripPacker::put_scales(const std::vector<Word>& scales, int row, std::byte* first_sets) const {
  const int tile_bytes = form_.bytes;
  const int tile_sets = kTileBlocks >> form_.set_shift;
  std::byte* own = first_sets + scale_index(0, row) * sizeof(Scale);
  for (int set = 0; const int span : set_spans_) {
    put_value(own + set * kStripRows * sizeof(Scale), static_cast<Scale>(scales[span]));
    if (++set == tile_sets) set = 0, own += tile_bytes;
  }
}

/// A group's byte holds an e4m3; a signed factor plus 128; or the scale's factor, and above it as many of the offset's
/// highest bits as fit. The four that are left of a 6-bit factor follow, and are shared out as odd factors are.
void StripPacker::put_factors(const RowCodes& codes, int row, std::byte* strip) const {
  const Coding coding = coding_;
  const int groups = kCodeTileColumns / coding.group_columns;
  const int span_factors = coding.factors();
  for (int tile = 0; tile < tiles_; ++tile) {
    const std::uint8_t* factors = &codes.factors[tile / 2 * span_factors + tile % 2 * groups];
    std::byte* words = strip + tile * form_.bytes + form_.factors_at;
    for (int group = 0; group < groups; group += 4) {
      const Word of_scales = get_value<Word>(factors + group);
      const Word of_offsets = coding.offsets ? get_value<Word>(factors + 2 * groups + group) : 0;
      std::byte* own = words + (group / 4 * kStripRows + row) * sizeof(Word);
      if (form_.scales == Scales::odd_factors) {
        add_nibbles(of_scales, row, words + group / 4 * kStripRows / 2 * sizeof(Word));
      } else if (form_.scales == Scales::e4m3_factors) {
        put_value(own, of_scales);
      } else if (!coding.offsets) {
        put_value(own, of_scales + (128 - coding.factor_zero) * kEachByte);
      } else if (coding.factor_bits == 4) {
        put_value(own, of_scales | of_offsets << 4);
      } else {
        put_value(own, of_scales | (of_offsets & 48 * kEachByte) << 2);
        add_nibbles(of_offsets & 15 * kEachByte, row, words + kStripRows * sizeof(Word));
      }
    }
  }
}

}  // namespace quire::cuda
