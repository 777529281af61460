#include "backend/self_check/random_weights.h"

#include <algorithm>
#include <cstring>

#include "base/half.h"
#include "spec/dequantize.h"

namespace quire::probing {
namespace {

/// A prime, so that no tile of a kernel lines up with the repeats.
constexpr int kDistinctSpans = 13;

/// Random bytes spell scales of every size. Spans of like size let each of them count in a sum.
constexpr float kLeastPeak = 1.0F / 16;

int span_columns(PackedForm form) {
  return is_float(form.format) ? 1 : form.scaling.columns;
}

WeightFormat scale_format(Scaling scaling) {
  if (scaling.type == Scaling::Type::f32) return WeightFormat::f32;
  return scaling.type == Scaling::Type::f16 ? WeightFormat::f16 : WeightFormat::bf16;
}

}  // namespace

StoredRows RandomWeights::Stored::rows(PackedForm form, int count) const {
  return {.format = form.format,
          .data = data.data(),
          .grid = {scales.data(), offsets.data(), scale_format(form.scaling), 1, form.scaling.columns},
          .row_stride = static_cast<std::size_t>(span_columns(form)),
          .count = count};
}

std::vector<float> RandomWeights::floats(std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random_() >> 7) * 0x1p-23F - 1;
  return values;
}

std::vector<std::byte> RandomWeights::bytes(std::size_t count) {
  std::vector<std::byte> values(count);
  for (std::byte& value : values) value = static_cast<std::byte>(random_() >> 16);
  return values;
}

RandomWeights::Stored RandomWeights::float_elements(WeightFormat format, int count) {
  const std::size_t size = float_bytes(format);
  const std::vector<float> values = floats(count);
  Stored stored{std::vector<std::byte>(count * size)};
  for (int at = 0; at < count; ++at) {
    const std::uint32_t bits =
        format == WeightFormat::f16 ? to_f16(values[at]) : std::bit_cast<std::uint32_t>(values[at]) >> (32 - 8 * size);
    std::memcpy(&stored.data[at * size], &bits, size);
  }
  return stored;
}

RandomWeights::Stored RandomWeights::coded_span(PackedForm form) {
  const FormatFacts facts = facts_of(form.format);
  std::vector<float> values(form.scaling.columns);
  for (;;) {
    Stored span{bytes(values.size() / facts.columns * facts.bytes), bytes(form.scaling.bytes()),
                bytes(form.scaling.bytes())};
    if (form.format == WeightFormat::fp8) {
      for (std::byte& code : span.data) code &= std::byte{0xFE};  // NaN has every bit set.
    }
    dequantize_row(span.rows(form, 1), 0, form.scaling.columns, values.data());
    if (std::ranges::all_of(values, [](float value) { return std::abs(value) <= 1; }) &&
        std::ranges::any_of(values, [](float value) { return std::abs(value) >= kLeastPeak; })) {
      return span;
    }
  }
}

RandomWeights::Stored RandomWeights::coded_spans(PackedForm form, int count) {
  std::array<Stored, kDistinctSpans> distinct;
  for (Stored& span : distinct) span = coded_span(form);
  Stored all;
  for (int at = 0; at < count; ++at) {
    for (const auto part : {&Stored::data, &Stored::scales, &Stored::offsets}) {
      const std::vector<std::byte>& more = distinct[at % kDistinctSpans].*part;
      (all.*part).insert((all.*part).end(), more.begin(), more.end());
    }
  }
  return all;
}

MatrixId RandomWeights::add_matrix(const WeightCatalog::Matrix& shape, WeightSink& backend) {
  MatrixSource source{.columns = shape.columns, .bias = floats(shape.has_bias ? shape.rows : 0)};
  const int bands = static_cast<int>(shape.forms.size());
  std::vector<Stored> stored(bands);
  for (int band = 0; band < bands; ++band) {
    const PackedForm form = shape.forms[band];
    const int rows = (shape.rows + band) / bands;
    const int spans = rows + divide_up(shape.columns, span_columns(form));
    stored[band] = is_float(form.format) ? float_elements(form.format, spans) : coded_spans(form, spans);
    source.parts.push_back(stored[band].rows(form, rows));
  }
  return backend.add_matrix(source);
}

}  // namespace quire::probing
