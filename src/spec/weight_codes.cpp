#include "spec/weight_codes.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/half.h"
#include "base/index.h"
#include "spec/codebook_blocks.h"
#include "spec/codebooks.h"
#include "spec/grid_rows.h"

namespace quire {
namespace {

using Byte = std::uint8_t;
using enum WeightFormat;

std::uint32_t load_bits(const void* from, int bytes) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, from, bytes);
  return bits;
}

/// Adds `kCount` fields of `kBits` to `out`, from bit `kAt` up. GGUF deals fields out in runs of `kRun` bytes: first to
/// the lowest bits of each byte in the run, then to the next bits of each, and so on.
template <int kBits, int kRun, int kCount, int kAt = 0>
void deal(const Byte* __restrict from, Byte* __restrict out) {
  for (int run = 0; run < kCount * kBits / 8; run += kRun) {
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kBits, out += kRun) {
      for (int at = 0; at < kRun; ++at) {
        out[at] = (kAt == 0 ? 0 : out[at]) | (from[run + at] >> shift & ((1 << kBits) - 1)) << kAt;
      }
    }
  }
}

/// Adds bit `i` of four bytes to code `i`, as its fifth. A product moves each of four bits to a byte of its own.
void add_fifth_bits(const Byte* from, Byte* codes) {
  const std::uint32_t bits = load_bits(from, 4);
  std::array<std::uint32_t, 8> fours;
  std::memcpy(fours.data(), codes, sizeof fours);
  for (int at = 0; at < 8; ++at) fours[at] |= (bits >> 4 * at & 15) * 0x02040810U & 0x10101010U;
  std::memcpy(codes, fours.data(), sizeof fours);
}

/// Signed bytes, plus 128.
template <int kCount>
void make_unsigned(const Byte* __restrict from, Byte* __restrict out) {
  for (int at = 0; at < kCount; ++at) out[at] = from[at] ^ 0x80;
}

/// Twelve bytes hold eight scales and eight offsets of 6 bits. The last four of each borrow the top bits of the first.
void read_six_bit_factors(const Byte* from, Byte* out) {
  for (int at = 0; at < 4; ++at) {
    out[at] = from[at] & 63;
    out[at + 4] = (from[at + 8] & 15) | from[at] >> 6 << 4;
    out[at + 8] = from[at + 4] & 63;
    out[at + 12] = from[at + 8] >> 4 | from[at + 4] >> 6 << 4;
  }
}

/// Takes apart the block of a GGUF format that is one span of a row.
void read_block(const Byte* block, int span, RowCodes& row) {
  Byte* codes = &row.codes[span * row.scaling.columns];
  Byte* factors = row.factors.data() + span * (row.factors.size() / row.scales.size());
  const auto scale_at = [&](int at) { row.scales[span] = load_bits(block + at, 2); };
  const auto offset_at = [&](int at) { row.offsets[span] = load_bits(block + at, 2); };
  const auto minimum_at = [&](int at) { row.offsets[span] = load_bits(block + at, 2) ^ 0x8000; };  // It is subtracted.
  switch (row.format) {
    case q8_0:
      make_unsigned<32>(block + 2, codes);
      return scale_at(0);
    case q4_0:
    case iq4_nl:
      deal<4, 16, 32>(block + 2, codes);
      return scale_at(0);
    case q4_1:
      deal<4, 16, 32>(block + 4, codes);
      offset_at(2);
      return scale_at(0);
    case q5_0:
      deal<4, 16, 32>(block + 6, codes);
      add_fifth_bits(block + 2, codes);
      return scale_at(0);
    case q5_1:
      deal<4, 16, 32>(block + 8, codes);
      add_fifth_bits(block + 4, codes);
      offset_at(2);
      return scale_at(0);
    case q2_k:
      deal<4, 16, 32>(block, factors);
      deal<2, 32, 256>(block + 16, codes);
      minimum_at(82);
      return scale_at(80);
    case q3_k:
      deal<2, 32, 256>(block + 32, codes);
      deal<1, 32, 256, 2>(block, codes);
      deal<4, 8, 16>(block + 96, factors);
      deal<2, 4, 16, 4>(block + 104, factors);
      return scale_at(108);
    case q4_k:
      read_six_bit_factors(block + 4, factors);
      deal<4, 32, 256>(block + 16, codes);
      minimum_at(2);
      return scale_at(0);
    case q5_k:
      read_six_bit_factors(block + 4, factors);
      deal<4, 32, 256>(block + 48, codes);
      deal<1, 32, 256, 4>(block + 16, codes);
      minimum_at(2);
      return scale_at(0);
    case q6_k:
      deal<4, 64, 256>(block, codes);
      deal<2, 32, 256, 4>(block + 128, codes);
      make_unsigned<16>(block + 192, factors);
      return scale_at(208);
    case iq4_xs:
      deal<4, 1, 8>(block + 4, factors);
      deal<2, 1, 8, 4>(block + 2, factors);
      deal<4, 16, 256>(block + 8, codes);
      return scale_at(0);
    default:
      deal<4, 16, 32>(block + 1, codes);
      row.scales[span] = block[0];
  }
}

/// A block has 64 columns: four factors, and then their groups. The factors' top bit means nothing, and NaN means 0.
void read_nvfp4_blocks(const Byte* block, float scale, RowCodes& row) {
  std::ranges::fill(row.scales, std::bit_cast<std::uint32_t>(scale));
  for (int first = 0; first < row.columns; first += 64, block += facts_of(gguf_nvfp4).bytes) {
    for (int group = 0; group < 4; ++group) {
      const Byte factor = block[group] & 0x7F;
      row.factors[first / 16 + group] = factor == 0x7F ? 0 : factor;
    }
    deal<4, 8, 64>(block + 4, &row.codes[first]);
  }
}

constexpr bool has_zero_points(WeightFormat format) {
  return format >= uint2 && format <= uint8;
}

/// The code of each column of a row that has a codebook.
std::vector<Byte> look_up_codes(const RowCodes& row) {
  const std::span<const std::uint32_t> entries = codebook_of(row.format);
  const int entry_columns = coding_of(row.format).codebook.columns;
  std::vector<Byte> codes(row.indices.size() * entry_columns);
  int column = 0;
  for (const std::uint16_t index : row.indices) {
    for (int at = 0; at < entry_columns; ++at, ++column) {
      const int sign = row.signs.empty() ? 0 : row.signs[column / 8] >> column % 8 & 1;
      codes[column] = (entries[index] >> codebook_shift(at) & 15) | sign << 3;
    }
  }
  return codes;
}

/// The scale of a group of columns.
float apply_factor(const Coding& coding, Scaling scaling, float scale, int factor) {
  const float value = coding.factor_kind == Coding::Factors::e4m3  ? from_e4m3(factor)
                      : coding.factor_kind == Coding::Factors::odd ? static_cast<float>(2 * factor + 1)
                                                                   : static_cast<float>(factor - coding.factor_zero);
  const float shifted = value / static_cast<float>(1 << coding.factor_shift);
  return scaling.divides ? shifted / scale : scale * shifted;
}

}  // namespace

float from_e4m3(Byte code) {
  if ((code & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return from_f16((code & 0x80) << 8 | (code & 0x7F) << 7) * 256;
}

Scaling Scaling::of(const StoredRows& rows) {
  if (rows.format == mxfp4 || rows.format == gguf_mxfp4) return {Type::exponent, 32};
  if (rows.format == nvfp4 || rows.format == gguf_nvfp4) {
    return {.type = Type::f32, .columns = Coding::kFactorSpan, .divides = rows.grid.divides};
  }
  if (!has_grid(rows.format)) return {Type::f16, facts_of(rows.format).columns};
  return {rows.grid.format == f32   ? Type::f32
          : rows.grid.format == f16 ? Type::f16
                                    : Type::bf16,
          rows.grid.tile_columns, has_zero_points(rows.format)};
}

float Scaling::value(std::uint32_t bits) const {
  if (type == Type::f16) return from_f16(bits);
  if (type == Type::bf16) return from_bf16(bits);
  if (type == Type::f32) return std::bit_cast<float>(bits);
  return std::bit_cast<float>(bits < 2 ? 0x200000U << bits : (bits - 1) << 23);  // The two smallest are subnormal.
}

RowCodes::RowCodes(WeightFormat row_format, Scaling row_scaling, int row_columns)
    : format(row_format),
      scaling(row_scaling),
      columns(row_columns),
      scales(divide_up<std::size_t>(columns, scaling.columns)),
      offsets(scales.size()),
      factors(scales.size() * coding_of(format).factors()) {
  const int padded = round_up(columns, std::max(32, facts_of(format).columns));
  const Coding coding = coding_of(format);
  if (!coding.has_codebook()) codes.resize(padded);
  if (coding.has_codebook()) indices.resize(padded / coding.codebook.columns);
  if (coding.codebook.signs) signs.resize(padded / 8);
}

void RowCodes::read(const StoredRows& rows, int index) {
  if (has_grid(format)) return read_grid_row(rows, index, *this);
  const FormatFacts facts = facts_of(format);
  const Byte* data =
      reinterpret_cast<const Byte*>(rows.data) + rows.row(index) * (rows.row_stride / facts.columns) * facts.bytes;
  if (format == gguf_nvfp4) return read_nvfp4_blocks(data, rows.grid.tensor_scale, *this);
  const auto read_one = indices.empty() ? read_block : read_codebook_block;
  for (int span = 0; span < spans(); ++span) read_one(data + span * facts.bytes, span, *this);
}

void RowCodes::evaluate(float* out) const {
  const Coding coding = coding_of(format);
  const std::array<Byte, 16> table = coding.table();
  const std::vector<Byte> looked_up = coding.has_codebook() ? look_up_codes(*this) : std::vector<Byte>();
  const std::vector<Byte>& all_codes = coding.has_codebook() ? looked_up : codes;
  const int groups = Coding::kFactorSpan / coding.group_columns;
  for (int first = 0; first < columns; first += coding.group_columns) {
    const int span = first / scaling.columns;
    float scale = scaling.value(scales[span]);
    float offset = scaling.value(offsets[span]);
    if (coding.factor_bits != 0) {
      const Byte* factor = &factors[span * coding.factors() + first % scaling.columns / coding.group_columns];
      scale = apply_factor(coding, scaling, scale, factor[0]);
      if (coding.offsets) offset *= factor[groups];
    }
    const int zero = scaling.zero_points ? static_cast<int>(offsets[span]) : coding.zero;
    for (int column = first; column < std::min(columns, first + coding.group_columns); ++column) {
      const Byte own = all_codes[column];
      const int level = (coding.levels == Coding::Levels::even ? own : table[own]) - zero;
      const float scaled = scale * (format == fp8 ? from_e4m3(own) : static_cast<float>(level));
      out[column] = coding.offsets && !scaling.zero_points ? scaled + offset : scaled;
    }
  }
}

}  // namespace quire
