#include "models/recorder.h"

#include <algorithm>

#include "spec/dequantize.h"
#include "spec/weight_codes.h"
#include "spec/weight_search.h"

namespace quire {
namespace {

/// Only K-quants come with 6 bits.
std::optional<WeightFormat> narrowest(Recorder::Precision precision, std::optional<WeightFormat> quantize) {
  using enum Recorder::Precision;
  if (!quantize || precision == as_stored) return std::nullopt;
  const bool allowed = precision == any || (precision == at_least_6_bits && quantize == WeightFormat::q4_k);
  return allowed ? quantize : WeightFormat::q8_0;
}

}  // namespace

MatrixId Recorder::matrix(const std::vector<Projection>& parts, int columns, Precision precision) {
  MatrixSource source{.columns = columns, .quantize = narrowest(precision, options_.quantize)};
  const bool biased = std::ranges::any_of(parts, [](const Projection& part) { return !part.bias.empty(); });
  for (const auto& [rows, bias] : parts) {
    if (rows.count == 0) continue;
    source.parts.push_back(rows);
    if (precision == Precision::at_least_6_bits) source.parts.back().extra_bits = 2;
    source.bias.insert(source.bias.end(), bias.begin(), bias.end());
    if (biased && bias.empty()) source.bias.insert(source.bias.end(), rows.count, 0);
    if (precision != Precision::any) continue;
    weights_by_format_[packed_format(rows, source.quantize)] += std::int64_t{rows.count} * columns;
  }
  const auto is_searched = [&](const StoredRows& part) { return packed_format(part, source.quantize) != part.format; };
  if (!options_.counts_only && source.quantize == WeightFormat::q4_k &&
      std::ranges::any_of(source.parts, is_searched)) {
    source.importance = estimate_importance(source.parts, columns);
  }
  const MatrixId id = backend_.add_matrix(source);
  weights_.drop_resident();
  return id;
}

MatrixId Recorder::transposed(const StoredRows& rows, int columns) {
  StoredRows turned{.format = rows.format,
                    .data = rows.data,
                    .row_stride = 1,
                    .column_stride = rows.row_stride,
                    .first = rows.first * rows.row_stride,
                    .count = columns};
  std::vector<float> values;
  if (!is_float(rows.format)) {
    values.resize(rows.data == nullptr ? 0 : static_cast<std::size_t>(rows.count) * columns);
    for (int row = 0; row < std::ssize(values) / columns; ++row) {
      dequantize_row(rows, row, columns, &values[static_cast<std::size_t>(row) * columns]);
    }
    turned.format = WeightFormat::f32;
    turned.data = reinterpret_cast<const std::byte*>(values.data());
    turned.first = 0;
  }
  return matrix({{turned}}, rows.count, Precision::at_least_8_bits);
}

BufferId Recorder::project(BufferId in, const std::vector<Projection>& parts, const std::string& name,
                           Precision precision) {
  int rows = 0;
  for (const Projection& part : parts) rows += part.rows.count;
  const BufferId out = buffer(name, rows, loaded_.program.buffers[in.value()].rows);
  add(op::MatMul{in, matrix(parts, whole(in).width, precision), out});
  return out;
}

void Recorder::rotate(ColumnSlice heads, int head_dim, const Rope& rope, RotaryTable::At at) {
  add(op::Rotate{heads, head_dim, rope.head_dim(), rotary_table({rope, at}), heads});
}

std::optional<ColumnSlice> Recorder::rotate_pinned(ColumnSlice queries, int head_dim, const Rope& rope) {
  if (!options_.bound.limited()) return std::nullopt;
  const ColumnSlice pinned = whole(buffer("pinned queries", queries.width));
  add(op::Rotate{queries, head_dim, rope.head_dim(), rotary_table({rope, RotaryTable::At::pinned}), pinned});
  return pinned;
}

BufferId Recorder::buffer(const std::string& name, int width, Buffer::Rows rows) {
  std::vector<Buffer>& buffers = loaded_.program.buffers;
  const auto [found, added] = buffers_.try_emplace({name, width, rows}, static_cast<int>(buffers.size()));
  if (added) buffers.push_back({width, rows});
  return found->second;
}

int Recorder::rotary_table(const RotaryTable& table) {
  std::vector<RotaryTable>& tables = loaded_.rotary_tables;
  const auto index = std::ranges::find(tables, table) - tables.begin();
  if (index == std::ssize(tables)) tables.push_back(table);
  return static_cast<int>(index);
}

LoadedModel Recorder::finish(BufferId logits) && {
  loaded_.program.logits = logits;
  loaded_.format =
      std::ranges::max_element(weights_by_format_, {}, [](const auto& count) { return count.second; })->first;
  loaded_.unused = weights_.unused();
  return std::move(loaded_);
}

}  // namespace quire
