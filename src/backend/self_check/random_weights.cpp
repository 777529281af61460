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

/// A wider span, such as a whole row, is judged by its first columns.
constexpr int kMostJudgedColumns = 256;

/// NVFP4's largest weight is 6 * 448, before its tensor's scale.
constexpr float kNvfp4Divisor = 2700;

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
          .grid = {.scales = scales.data(),
                   .offsets = offsets.data(),
                   .format = scale_format(form.scaling),
                   .tile_columns = form.scaling.columns,
                   .tensor_scale = form.scaling.divides ? kNvfp4Divisor : 1 / kNvfp4Divisor,
                   .divides = form.scaling.divides},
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

std::vector<std::byte> RandomWeights::codes(WeightFormat format, int columns) {
  const FormatFacts facts = facts_of(format);
  std::vector<std::byte> data = bytes(static_cast<std::size_t>(columns) / facts.columns * facts.bytes);
  if (format == WeightFormat::fp8) {
    for (std::byte& code : data) code &= std::byte{0xFE};  // NaN has every bit set.
  }
  return data;
}

RandomWeights::Stored RandomWeights::coded_span(PackedForm form) {
  const int judged = std::min(form.scaling.columns, kMostJudgedColumns);
  const int scale_bytes = form.format == WeightFormat::nvfp4 ? coding_of(form.format).factors() : form.scaling.bytes();
  std::vector<float> values(judged);
  for (;;) {
    Stored span{codes(form.format, judged), bytes(scale_bytes), bytes(form.scaling.offset_bytes())};
    dequantize_row(span.rows(form, 1), 0, judged, values.data());
    if (std::ranges::all_of(values, [](float value) { return std::abs(value) <= 1; }) &&
        std::ranges::any_of(values, [](float value) { return std::abs(value) >= kLeastPeak; })) {
      std::ranges::copy(codes(form.format, form.scaling.columns - judged), std::back_inserter(span.data));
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
  MatrixSource source{
      .columns = shape.columns, .bias = floats(shape.has_bias ? shape.rows : 0), .is_expert = shape.is_expert};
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
