#include "backend/cuda/expert_layout.h"

#include <algorithm>
#include <ranges>

#include "backend/cuda/kernels/products.h"

namespace quire::cuda {
namespace {

/// A millisecond of the link: enough to keep it busy, and little enough to go up beside a decode step.
constexpr std::size_t kLoadBytes = 16 << 20;

/// The spare slots and the two buffers then take less than half of one layer's experts.
constexpr int kLeastLoadsOfLayer = 8;

}  // namespace

std::vector<MatrixId> matrices_of(const op::Experts::Expert& expert) {
  if (expert.gate == expert.up) return {expert.up, expert.down};
  return {expert.gate, expert.up, expert.down};
}

bool is_on_host(const op::Experts& experts, const Weights& weights) {
  return weights.matrix(experts.experts.front().up).on_host.has_value();
}

ExpertLayout::ExpertLayout(const Program& program, const Capacity& capacity, const Weights& weights) {
  std::size_t most_sent_bytes = 0;
  for (const Operation& any : std::views::join(program.passes())) {
    const auto* operation = std::get_if<op::Experts>(&any);
    if (operation == nullptr || !is_on_host(*operation, weights)) continue;
    Layer& layer = layers.emplace_back(Layer{operation, experts});
    for (const op::Experts::Expert& expert : operation->experts) {
      std::size_t bytes = 0;
      std::size_t sent_bytes = 0;
      for (const MatrixId id : matrices_of(expert)) {
        const Matrix& matrix = weights.matrix(id);
        bytes += matrix.bytes;
        sent_bytes += matrix.shape.bytes() + (matrix.has_bias ? sizeof(float) * matrix.shape.rows : 0);
      }
      layer.slot_bytes = std::max(layer.slot_bytes, bytes);
      most_sent_bytes = std::max(most_sent_bytes, sent_bytes);
    }
    experts += layer.experts();
    most_layer_experts = std::max(most_layer_experts, layer.experts());
    most_slot_bytes = std::max(most_slot_bytes, layer.slot_bytes);

    const auto row_bytes = [&](BufferId id) { return sizeof(float) * padded_width(program.buffers[id.value()].width); };
    const std::size_t rows = capacity.most_rows(program, program.buffers[operation->in.value()]);
    const std::size_t visits = rows * operation->routing.chosen;
    const std::size_t on_cpu = std::min<std::size_t>(visits, layer.experts() * (kLeastStreamedTokens - 1));
    most_visits = std::max(most_visits, visits);
    most_input_bytes = std::max(most_input_bytes, rows * row_bytes(operation->in));
    most_result_bytes = std::max(most_result_bytes, result_rows_at(on_cpu) + on_cpu * row_bytes(operation->out));
  }
  if (layers.empty()) return;
  const int fitting = static_cast<int>(kLoadBytes / most_sent_bytes);
  load_experts = std::max(1, std::min(fitting, most_layer_experts / kLeastLoadsOfLayer));
  load_bytes = load_experts * most_sent_bytes;
}

std::size_t ExpertLayout::device_bytes() const {
  return sizeof(ExpertPlace) * (experts + most_layer_experts) + load_experts * most_slot_bytes + 2 * load_bytes +
         most_result_bytes;
}

}  // namespace quire::cuda
