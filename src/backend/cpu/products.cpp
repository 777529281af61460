#include "backend/cpu/products.h"

namespace quire::cpu {
namespace {

using Result = PanelProduct::Result;

/// The fewest multiplications that are worth handing to another thread.
constexpr int kTaskProducts = 1 << 15;

/// The same, for copies of an ActivationBlock.
constexpr int kTaskCopies = 1 << 10;

}  // namespace

PanelProduct Products::prepare(std::span<const Job> jobs, const Rows& in, std::span<const int> sources) {
  floats_.resize(sources.empty() ? in.count : sources.size());
  for (int place = 0; place < std::ssize(floats_); ++place)
    floats_[place] = in[sources.empty() ? place : sources[place]];
  const auto coded = [&](const Job& job) {
    return matrix(job.matrix).any_coded() || (job.gate && matrix(*job.gate).any_coded());
  };
  if (std::ranges::none_of(jobs, coded)) return {.floats = floats_.data()};

  // An odd stride spreads a token's blocks over the sets of the cache.
  const int blocks = matrix(jobs.front().matrix).blocks();
  const std::size_t stride = in.count | 1;
  ActivationBlock* quantized = at_least(quantized_, blocks * stride);
  threads_.for_each(in.count, in.grain(),
                    [&](int row) { kernels_.quantize(in[row], blocks, quantized + row, stride); });
  if (sources.empty()) return {.floats = floats_.data(), .blocks = quantized, .block_stride = stride};

  const std::size_t places = sources.size() | 1;
  ActivationBlock* gathered = at_least(gathered_, blocks * places);
  threads_.for_each(blocks, divide_up<int>(kTaskCopies, places), [&](int block) {
    std::ranges::transform(sources, gathered + block * places,
                           [&](int row) { return quantized[block * stride + row]; });
  });
  return {.floats = floats_.data(), .blocks = gathered, .block_stride = places};
}

void Products::multiply(std::span<const Job> jobs, const Rows& in, const Rows& out, const Options& options) {
  if (out.count == 0) return;
  PanelProduct shared = prepare(jobs, in, options.sources);
  shared.out_stride = out.stride;
  shared.gating = options.gating;

  const auto run = [&](const Job& job, MatrixId weights, int panel, Result result) {
    if (panel >= matrix(weights).panels()) return;
    PanelProduct product = shared;
    product.matrix = &matrix(weights);
    product.panel = panel;
    product.floats += job.first;
    if (product.blocks != nullptr) product.blocks += job.first;
    product.tokens = job.count;
    product.out = out[job.first];
    product.result = result;
    kernels_.multiply(product);
  };

  // A gate's panel shares a task with the same panel of `up`, unless mixed formats may have cut the two differently.
  int panels = 0;
  bool gates_first = false;
  for (const Job& job : jobs) {
    panels = std::max({panels, matrix(job.matrix).panels(), job.gate ? matrix(*job.gate).panels() : 0});
    gates_first |= job.gate && (matrix(job.matrix).bands.size() > 1 || matrix(*job.gate).bands.size() > 1);
  }
  const int grain = std::max(1, kTaskProducts / kPanelRows / matrix(jobs.front().matrix).columns / jobs.front().count);
  const auto pass = [&](bool gates, bool others) {
    threads_.for_each(static_cast<int>(jobs.size()) * panels, grain, [&](int task) {
      const Job& job = jobs[task / panels];
      Result result = options.accumulate ? Result::add : Result::store;
      if (job.gate) result = job.gate == job.matrix ? Result::own_gate : Result::gate;
      if (gates && result == Result::gate) run(job, *job.gate, task % panels, Result::store);
      if (others) run(job, job.matrix, task % panels, result);
    });
  };
  if (gates_first) pass(true, false);
  pass(!gates_first, true);
}

}  // namespace quire::cpu
