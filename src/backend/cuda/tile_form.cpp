#include "backend/cuda/tile_form.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "spec/codebooks.h"

namespace quire::cuda {
namespace {

using Values = TileForm::Values;
using Scales = TileForm::Scales;

Arithmetic arithmetic_of(PackedForm packed) {
  const Coding coding = coding_of(packed.format);
  if (!is_coded(packed.format)) return Arithmetic::floats;
  const bool wide = packed.scaling.type == Scaling::Type::f32;
  if (coding.group_columns == 16) {
    return coding.offsets ? Arithmetic::paired_offset : wide ? Arithmetic::paired_f32 : Arithmetic::paired;
  }
  if (coding.offsets) return wide ? Arithmetic::offset_f32 : Arithmetic::offset;
  return wide ? Arithmetic::scaled_f32 : Arithmetic::scaled;
}

Values values_of(WeightFormat format) {
  if (is_float(format)) return std::array{Values::f32, Values::f16, Values::bf16}[static_cast<int>(format)];
  if (format == WeightFormat::fp8) return Values::e4m3;
  const Coding coding = coding_of(format);
  if (coding.has_codebook()) return Values::indices;
  return coding.levels == Coding::Levels::even ? Values::codes : Values::table;
}

Scales scales_of(PackedForm packed) {
  constexpr std::array kPlain{Scales::f32, Scales::f16, Scales::bf16, Scales::exponent};
  constexpr std::array kFactors{Scales::integer_factors, Scales::odd_factors, Scales::e4m3_factors};
  const Coding coding = coding_of(packed.format);
  return coding.factor_bits == 0 ? kPlain[static_cast<int>(packed.scaling.type)]
                                 : kFactors[static_cast<int>(coding.factor_kind)];
}

TileCodebook tile_codebook_of(const Codebook& codebook) {
  return {.word_shift = static_cast<std::uint8_t>(codebook.columns / 8),
          .high_bits = static_cast<std::uint8_t>(codebook.index_bits - 8),
          .signs = codebook.signs};
}

/// In a tile. A lone integer factor is widened to a byte, and an odd one to half a byte.
int stored_factor_bits(const Coding& coding) {
  if (coding.offsets) return coding.factor_bits;
  return coding.factor_kind == Coding::Factors::odd ? 4 : 8;
}

void place_parts(PackedForm packed, int columns, TileForm& form) {
  const Coding coding = coding_of(packed.format);
  const unsigned blocks = tile_columns(form) / kBlockColumns;
  form.set_shift = std::countr_zero(packed.scaling.columns >= columns ? blocks : blocks | packed.span_blocks());
  const int scales = is_float(packed.format) ? 0 : kStripRows * static_cast<int>(blocks >> form.set_shift);
  const int factors = kStripRows * coding.factors() * kCodeTileColumns / Coding::kFactorSpan;
  form.scales_at = coding.has_codebook() ? form.codebook.bytes() : kStripRows * tile_columns(form) * coding.bits / 8;
  form.offsets_at = form.scales_at + scales * packed.scaling.bytes();
  form.factors_at = form.offsets_at + (coding.offsets ? scales * packed.scaling.offset_bytes() : 0);
  form.bytes = form.factors_at + factors * stored_factor_bits(coding) / 8;
}

}  // namespace

TileForm tile_form_of(PackedForm packed, int columns) {
  const Coding coding = coding_of(packed.format);
  TileForm form{.arithmetic = arithmetic_of(packed),
                .values = values_of(packed.format),
                .scales = scales_of(packed),
                .bits = static_cast<std::uint8_t>(coding.bits),
                .zero_points = packed.scaling.zero_points,
                .divides = packed.scaling.divides,
                .factor_unit = std::ldexp(1.0F, -coding.factor_shift)};
  if (coding.has_codebook()) form.codebook = tile_codebook_of(coding.codebook);
  place_parts(packed, columns, form);
  if (coding.levels != Coding::Levels::even) {
    std::array<std::uint8_t, 16> levels = coding.table();
    for (std::uint8_t& level : levels) level -= coding.zero;
    std::memcpy(form.table, levels.data(), sizeof levels);
  }
  if (form.values == Values::codes) form.code_shift = 8 - coding.bits;
  std::ranges::fill(form.sum_starts, std::bit_cast<std::int32_t>(std::ldexp(1.5F, 23 - form.code_shift)));
  return form;
}

Retiling retiling_of(const PackedMatrix::Band& band, int columns, const std::byte* panels, std::byte* strips) {
  const Coding coding = coding_of(band.form.format);
  const Scaling scaling = band.form.scaling;
  const TileForm form = tile_form_of(band.form, columns);
  return {.from = {.bytes = band.panel_bytes,
                   .blocks = divide_up(columns, kBlockColumns),
                   .span_blocks = band.form.span_blocks(),
                   .block_bytes = band.form.block_bytes(),
                   .header_bytes = band.form.header_bytes(),
                   .scale_bytes = is_float(band.form.format) ? 0 : scaling.bytes(),
                   .offset_bytes = coding.offsets ? scaling.offset_bytes() : 0,
                   .factors_at = PackedForm::factors_at(coding, scaling),
                   .factor_bits = coding.factor_bits,
                   .high_bits_at = PackedForm::high_bits_at(coding, scaling),
                   .tile_groups = kCodeTileColumns / coding.group_columns,
                   .zero = coding.zero,
                   .factor_zero = coding.factor_zero},
          .to = form,
          .rows = band.rows,
          .panels = panels + band.offset,
          .strips = strips,
          .strip_bytes = strip_bytes(form, columns)};
}

std::vector<std::uint16_t> tile_codebook_entries(WeightFormat format) {
  const int columns = coding_of(format).codebook.columns;
  std::vector<std::uint16_t> words;
  for (const std::uint32_t entry : codebook_of(format)) {
    for (int column = 0; column < columns; ++column) {
      if (column % 4 == 0) words.push_back(0);
      words.back() |= (entry >> codebook_shift(column) & 15) << column % 4 * 4;
    }
  }
  return words;
}

}  // namespace quire::cuda
