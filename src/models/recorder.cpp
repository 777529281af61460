#include "models/recorder.h"

#include <algorithm>
#include <list>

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

std::size_t bytes_of_codes(const StoredRows& rows, int columns) {
  const FormatFacts facts = facts_of(rows.format);
  return static_cast<std::size_t>(rows.count) * columns * facts.bytes / facts.columns;
}

}  // namespace

MatrixId Recorder::matrix(const std::vector<Projection>& parts, int columns, Precision precision) {
  return matrix_in(parts.front().rows.order, parts, columns, precision);
}

MatrixId Recorder::matrix_in(Order order, const std::vector<Projection>& parts, int columns, Precision precision,
                             bool is_expert) {
  MatrixSource source{.columns = columns,
                      .quantize = narrowest(precision, options_.quantize),
                      .files = weights_->files(),
                      .is_expert = is_expert};
  const bool biased = std::ranges::any_of(parts, [](const Projection& part) { return !part.bias.empty(); });
  std::list<std::vector<float>> floats;
  for (const Projection& part : parts) {
    const StoredRows& stored = part.rows;
    const std::vector<float>& bias = part.bias;
    if (stored.count == 0) continue;
    const bool in_order = stored.order.data() == order.data();
    const StoredRows rows = in_order ? stored : widened(stored, columns, order, floats.emplace_back());
    source.parts.push_back(rows);
    if (precision == Precision::at_least_6_bits) source.parts.back().extra_bits = 2;
    source.bias.insert(source.bias.end(), bias.begin(), bias.end());
    if (biased && bias.empty()) source.bias.insert(source.bias.end(), rows.count, 0);
    if (precision != Precision::any || is_in_draft_) continue;
    weights_by_format_[packed_format(stored, source.quantize)] += std::int64_t{rows.count} * columns;
  }
  const auto is_searched = [&](const StoredRows& part) { return packed_format(part, source.quantize) != part.format; };
  if (!options_.counts_only && source.quantize == WeightFormat::q4_k &&
      std::ranges::any_of(source.parts, is_searched)) {
    source.importance = estimate_importance(source.parts, columns);
  }
  const MatrixId id = backend_.add_matrix(source);
  if (!order.empty()) orders_[id.value()] = order;
  if (!adapters_.empty() && !is_expert && !is_in_draft_) plan_updates(id, parts, columns);
  for (const Projection& part : parts) weights_->note_copied(bytes_of_codes(part.rows, columns));
  return id;
}

StoredRows Recorder::widened(const StoredRows& rows, int columns, Order order, std::vector<float>& values) const {
  const bool reads = rows.data != nullptr && !options_.counts_only;
  values.resize(reads ? static_cast<std::size_t>(rows.count) * columns : 0);
  std::vector<float> as_stored(columns);
  for (int index = 0; reads && index < rows.count; ++index) {
    float* row = &values[static_cast<std::size_t>(index) * columns];
    dequantize_row(rows, index, columns, row);
    if (rows.order.empty() && order.empty()) continue;
    for (int at = 0; at < columns; ++at) as_stored[rows.order.empty() ? at : rows.order[at]] = row[at];
    for (int at = 0; at < columns; ++at) row[at] = as_stored[order.empty() ? at : order[at]];
  }
  return {.data = reinterpret_cast<const std::byte*>(values.data()),
          .row_stride = static_cast<std::size_t>(columns),
          .count = rows.count,
          .extra_bits = rows.extra_bits};
}

MatrixId Recorder::transposed(const StoredRows& rows, int columns) {
  std::vector<float> values;
  const StoredRows floats = is_float(rows.format) ? rows : widened(rows, columns, {}, values);
  const StoredRows turned{.format = floats.format,
                          .data = floats.data,
                          .row_stride = 1,
                          .column_stride = floats.row_stride,
                          .first = floats.first * floats.row_stride,
                          .count = columns};
  return matrix({{turned}}, rows.count, Precision::at_least_8_bits);
}

// An expert's input is gathered once, so `up` must take the order of `gate`. Calibration gives them the same one.
op::Experts::Expert Recorder::expert(const Projection& gate, const Projection& up, const Projection& down, int hidden) {
  const auto add_one = [&](Order order, const Projection& part, int columns) {
    return matrix_in(order, {part}, columns, Precision::any, /*is_expert=*/true);
  };
  const MatrixId gate_id = add_one(gate.rows.order, gate, hidden);
  const MatrixId up_id = &gate == &up ? gate_id : add_one(gate.rows.order, up, hidden);
  return {gate_id, up_id, add_one(down.rows.order, down.with_extra_bits(1), gate.rows.count)};
}

op::Multiply Recorder::split(const op::GatedMatMul& product) {
  using enum Gating::Kind;
  check(product.gating.kind != clamped, "only experts clamp their gates");
  const ColumnSlice up = whole(product.out);
  ColumnSlice gate = up;
  if (product.gate != product.up) {
    gate = whole(buffer("gate", up.width, loaded_.program.buffers[up.buffer.value()].rows));
    add(op::MatMul{product.in, product.gate, gate.buffer});
  }
  add(op::MatMul{product.in, product.up, up.buffer});
  // Matrices in two orders are always split, and adapters must not change how that is rounded.
  const bool is_one_order = order_of(product.gate).data() == order_of(product.up).data();
  const Activation gelu = is_one_order ? Activation::gate_gelu_tanh : Activation::gelu_tanh;
  return {gate,
          product.gating.kind == silu   ? Activation::silu
          : product.gating.kind == relu ? Activation::relu
                                        : gelu,
          up, up};
}

void Recorder::add(Operation operation) {
  if (!add_adapted(operation)) append(std::move(operation));
}

void Recorder::append(Operation operation) {
  if (!orders_.empty()) reorder(operation);
  std::visit(
      [&](auto& one) {
        if constexpr (requires { one.layer; }) one.layer += first_layer_;
        if constexpr (requires { one.state; }) one.state += first_state_;
      },
      operation);
  (is_in_draft_ ? loaded_.program.draft : loaded_.program.operations).push_back(std::move(operation));
}

void Recorder::begin_draft() {
  is_in_draft_ = true;
  options_.bound = {};
  options_.drafts = LoadOptions::Drafts::none;
  feature_sets_ = 0;
}

void Recorder::begin_mtp(const Program::Mtp& buffers) {
  begin_draft();
  loaded_.program.mtp = buffers;
}

void Recorder::begin_draft_model(Weights& weights, const Model& model, BufferId logits) {
  begin_draft();
  weights_ = &weights;
  shared_logits_ = logits;
  first_layer_ = static_cast<int>(model.layers.size());
  first_state_ = static_cast<int>(model.recurrent.size());
}

BufferId Recorder::project(BufferId in, const std::vector<Projection>& parts, const std::string& name,
                           Precision precision) {
  int rows = 0;
  for (const Projection& part : parts) rows += part.rows.count;
  const BufferId out = buffer(name, rows, loaded_.program.buffers[in.value()].rows);
  const auto has_first_order = [&](const Projection& part) {
    return part.rows.order.data() == parts.front().rows.order.data();
  };
  if (std::ranges::all_of(parts, has_first_order)) {
    add(op::MatMul{in, matrix(parts, whole(in).width, precision), out});
  } else {
    project_apart(in, parts, out, precision);
  }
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
  return std::move(loaded_);
}

}  // namespace quire
