#include "backend/cuda/tile_form.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace quire::cuda {
namespace {

using Values = TileForm::Values;
using Scales = TileForm::Scales;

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

}  // namespace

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

}  // namespace quire::cuda
