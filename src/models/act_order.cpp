// The part of the Recorder that gives each matrix its input in the order of its own columns.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "models/recorder.h"

namespace quire {
namespace {

[[noreturn]] void refuse_act_order(std::string_view where) {
  fail(ErrorKind::bad_file,
       "the model's g_idx tensors reorder {}, which is not supported; use a GGUF of this model, or one that was "
       "quantised without act-order (desc_act)",
       where);
}

}  // namespace

Recorder::Order Recorder::order_of(MatrixId matrix) const {
  const auto found = orders_.find(matrix.value());
  return found == orders_.end() ? Order() : found->second;
}

VectorId Recorder::order_vector(Order order, int columns) {
  std::vector<float> numbers(columns);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  std::ranges::copy(order, numbers.begin());
  return vector(numbers);
}

BufferId Recorder::gathered(BufferId in, Order order) {
  if (order.empty()) return in;
  const int columns = static_cast<int>(order.size());
  const BufferId out = buffer("gathered", columns, loaded_.program.buffers[in.value()].rows);
  add(op::Gather{in, order_vector(order, columns), whole(out)});
  return out;
}

// Each run of parts with one order is a product of its own, which is then copied to its place.
void Recorder::project_apart(BufferId in, const std::vector<Projection>& parts, BufferId out, Precision precision) {
  int offset = 0;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto end = std::find_if(
        first, parts.end(), [&](const Projection& part) { return part.rows.order.data() != first->rows.order.data(); });
    const std::vector<Projection> run(std::exchange(first, end), end);
    if (std::ranges::all_of(run, [](const Projection& part) { return part.rows.count == 0; })) continue;
    const ColumnSlice product = whole(project(in, run, "product of one order", precision));
    add(op::Gather{product.buffer, order_vector({}, product.width), {out, offset, product.width}});
    offset += product.width;
  }
}

void Recorder::reorder(Operation& operation) {
  if (auto* product = std::get_if<op::MatMul>(&operation)) {
    product->in = gathered(product->in, order_of(product->weight));
  } else if (const auto* gated = std::get_if<op::GatedMatMul>(&operation)) {
    operation = reorder(*gated);
  } else if (auto* heads = std::get_if<op::HeadMatMul>(&operation)) {
    reorder(*heads);
  } else if (auto* experts = std::get_if<op::Experts>(&operation)) {
    reorder(*experts);
  } else if (const auto* embed = std::get_if<op::Embed>(&operation)) {
    if (!order_of(embed->table).empty()) refuse_act_order("an embedding");
  }
}

Operation Recorder::reorder(op::GatedMatMul product) {
  if (order_of(product.gate).data() == order_of(product.up).data()) {
    product.in = gathered(product.in, order_of(product.gate));
    return product;
  }
  return split(product);
}

void Recorder::reorder(op::HeadMatMul& product) {
  if (std::ranges::all_of(product.weights, [&](MatrixId head) { return order_of(head).empty(); })) return;
  const int head_columns = product.in.width / static_cast<int>(product.weights.size());
  std::vector<int> all;
  for (const MatrixId head : product.weights) {
    const Order order = order_of(head);
    const int first = product.in.offset + static_cast<int>(all.size());
    for (int at = 0; at < head_columns; ++at) all.push_back(first + (order.empty() ? at : order[at]));
  }
  product.in = whole(gathered(product.in.buffer, all));
}

// If one expert has an order, all must. One that calibration never reached has none of its own.
void Recorder::reorder(op::Experts& experts) {
  using Expert = op::Experts::Expert;
  const auto give = [&](MatrixId Expert::* matrix, std::optional<VectorId> Expert::* order, int columns) {
    if (std::ranges::all_of(experts.experts, [&](const Expert& one) { return order_of(one.*matrix).empty(); })) return;
    for (Expert& one : experts.experts) one.*order = order_vector(order_of(one.*matrix), columns);
  };
  give(&Expert::gate, &Expert::in_order, whole(experts.in).width);
  give(&Expert::down, &Expert::inner_order, experts.inner);
  for (const Expert& one : experts.experts) {
    if (order_of(one.gate).data() != order_of(one.up).data()) refuse_act_order("an expert's gate and up differently");
  }
}

}  // namespace quire
