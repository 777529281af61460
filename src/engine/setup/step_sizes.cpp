#include "engine/setup/step_sizes.h"

#include <algorithm>
#include <ranges>

#include "backend/vulkan/vulkan_backend.h"

namespace quire {
namespace {

/// Larger steps are worth no more than this share of a memory, beyond the smallest.
constexpr std::size_t kStepShare = 4;

class StepMeter {
 public:
  StepMeter(const WeightCount& weights, Settings settings) : weights_(weights), settings_(std::move(settings)) {}

  std::size_t on_gpu(const Gpu& gpu, const SchedulerLimits& limits, bool shares_experts = false) {
    settings_.limits = limits;
    const Capacity capacity = settings_.capacity();
    const KvLayout layout = settings_.layout.joined();
    if (!gpu.cuda) return vulkan_step_bytes(weights_.program, layout, capacity);
    std::size_t most = 0;
    for (const Numerics numerics : {Numerics::portable, Numerics::native}) {
      CudaOptions options{.numerics = numerics};
      if (shares_experts) options.expert_bytes = 0;
      most = std::max(most, cuda_step_bytes(*gpu.cuda, options, weights_.catalog, weights_.program, layout, capacity));
    }
    return most;
  }

  std::size_t on_host(const SchedulerLimits& limits, bool with_images) {
    settings_.limits = limits;
    const Capacity capacity = settings_.capacity();
    const Program& program = weights_.program;
    std::size_t floats = 0;
    for (const Operation& operation : std::views::join(program.passes())) {
      const auto* layer = std::get_if<op::Experts>(&operation);
      if (layer == nullptr) continue;
      // Each of a token's experts has its own inner and output rows. The layers take turns with them.
      const std::size_t width = layer->inner + program.buffers[layer->out.value()].width;
      floats = std::max(floats, width * layer->routing.chosen * capacity.rows);
    }
    for (const Buffer& buffer : program.buffers) {
      if (!with_images && buffer.rows != Buffer::Rows::tokens && buffer.rows != Buffer::Rows::outputs) continue;
      floats += static_cast<std::size_t>(capacity.most_rows(program, buffer)) * padded_width(buffer.width);
    }
    return sizeof(float) * floats;
  }

 private:
  const WeightCount& weights_;
  Settings settings_;
};

}  // namespace

StepSizes StepSizes::plan(const WeightCount& weights, const Settings& largest, const EngineOptions& options,
                          const Budgets& budgets, bool may_share_experts) {
  StepMeter meter(weights, largest);
  StepSizes sizes;
  int halvings = 0;
  const std::size_t most_on_host = budgets.host / kStepShare;
  if (budgets.gpus.empty()) {
    while (halvings < kMostStepHalvings &&
           meter.on_host(step_limits({}, halvings), /*with_images=*/false) > most_on_host)
      ++halvings;
  } else {
    const Budgets::OfGpu& budget = *std::ranges::max_element(budgets.gpus, {}, &Budgets::OfGpu::bytes);
    sizes.smallest = meter.on_gpu(budget.gpu, step_limits({}, kMostStepHalvings));
    const std::size_t most = sizes.smallest + (budget.bytes - std::min(budget.bytes, sizes.smallest)) / kStepShare;
    while (halvings < kMostStepHalvings && meter.on_gpu(budget.gpu, step_limits({}, halvings)) > most) ++halvings;
  }
  sizes.limits = step_limits(options, halvings);
  for (const Operation& operation : weights.program.operations) {
    const auto* layer = std::get_if<op::Experts>(&operation);
    if (layer != nullptr) sizes.limits.sparsity = static_cast<int>(layer->experts.size()) / layer->routing.chosen;
  }

  // The host's buffers are touched only as far as steps reach, which for the largest image is seldom.
  sizes.host = std::min(meter.on_host(sizes.limits, /*with_images=*/true), most_on_host);

  const SchedulerLimits usual = step_limits({}, halvings);
  const SchedulerLimits roomy{.sequences = std::max(usual.sequences, sizes.limits.sequences),
                              .prompt_tokens = std::max(usual.prompt_tokens, sizes.limits.prompt_tokens),
                              .outputs = std::max(usual.outputs, sizes.limits.outputs)};
  for (const Budgets::OfGpu& budget : budgets.gpus) {
    sizes.gpus.push_back(
        {meter.on_gpu(budget.gpu, roomy), may_share_experts ? meter.on_gpu(budget.gpu, roomy, true) : 0});
  }
  return sizes;
}

}  // namespace quire
