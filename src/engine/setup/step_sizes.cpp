#include "engine/setup/step_sizes.h"

#include <algorithm>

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
    if (!gpu.cuda) return vulkan_step_bytes(weights_.program, settings_.layout, capacity);
    std::size_t most = 0;
    for (const Numerics numerics : {Numerics::portable, Numerics::native}) {
      CudaOptions options{.numerics = numerics};
      if (shares_experts) options.expert_bytes = 0;
      most = std::max(
          most, cuda_step_bytes(*gpu.cuda, options, weights_.catalog, weights_.program, settings_.layout, capacity));
    }
    return most;
  }

  std::size_t on_host(const SchedulerLimits& limits) {
    settings_.limits = limits;
    const Capacity capacity = settings_.capacity();
    std::size_t bytes = 0;
    for (const Buffer& buffer : weights_.program.buffers) {
      bytes += sizeof(float) * capacity.most_rows(weights_.program, buffer) * padded_width(buffer.width);
    }
    return bytes;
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
  if (!budgets.gpus.empty()) {
    const Budgets::OfGpu& budget = *std::ranges::max_element(budgets.gpus, {}, &Budgets::OfGpu::bytes);
    sizes.smallest = meter.on_gpu(budget.gpu, step_limits({}, kMostStepHalvings));
    const std::size_t most = sizes.smallest + (budget.bytes - std::min(budget.bytes, sizes.smallest)) / kStepShare;
    while (halvings < kMostStepHalvings && meter.on_gpu(budget.gpu, step_limits({}, halvings)) > most) ++halvings;
  }
  sizes.limits = step_limits(options, halvings);

  // The host's buffers are touched only as far as steps reach, which for the largest image is seldom.
  sizes.host = std::min(meter.on_host(sizes.limits), budgets.host / kStepShare);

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
