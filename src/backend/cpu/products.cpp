#include "backend/cpu/products.h"

#include <functional>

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

// A gate's panel shares a task with the same panel of `up`, unless mixed formats may have cut the two differently, or
// only one of them is in memory.
std::span<const Products::Pass> Products::passes_for(std::span<const Job> jobs) const {
  static constexpr std::array<Pass, 1> kTogether{{{true, true}}};
  static constexpr std::array<Pass, 2> kGatesFirst{{{true, false}, {false, true}}};
  const auto goes_apart = [&](const Job& job) {
    return job.gate && (matrix(job.matrix).bands.size() > 1 || matrix(*job.gate).bands.size() > 1 ||
                        weights_.is_in_memory(job.matrix) != weights_.is_in_memory(*job.gate));
  };
  if (std::ranges::any_of(jobs, goes_apart)) return kGatesFirst;
  return kTogether;
}

Products::Turn Products::turn_of(const Job& job, Pass pass) {
  const std::optional<MatrixId> other = pass.others ? std::optional(job.matrix) : std::nullopt;
  return pass.gates && job.gate && job.gate != job.matrix ? Turn{job.gate, other} : Turn{other};
}

void Products::read_ahead(std::span<const Job> jobs) {
  for (const Pass pass : passes_for(jobs)) {
    requests_.clear();
    for (int index = 0; index < std::ssize(jobs); ++index) {
      const Turn turn = turn_of(jobs[index], pass);
      if (is_streamed(turn)) requests_.push_back(weights_.request(*turn.first, turn.second, index));
    }
    if (!requests_.empty()) weights_.stream().announce(requests_);
  }
}

void Products::multiply(std::span<const Job> jobs, const Rows& in, const Rows& out, const Options& options) {
  if (out.count == 0) return;
  if (!options.was_read_ahead) read_ahead(jobs);
  PanelProduct shared = prepare(jobs, in, options.sources);
  shared.out_stride = out.stride;
  shared.gating = options.gating;

  const auto run = [&](const Job& job, std::optional<MatrixId> weights, int panel, std::byte* packed) {
    if (!weights || panel >= matrix(*weights).panels()) return;
    PanelProduct product = shared;
    product.matrix = &matrix(*weights);
    product.panel = panel;
    product.packed = packed;
    product.floats += job.first;
    if (product.blocks != nullptr) product.blocks += job.first;
    product.tokens = job.count;
    product.out = out[job.first];
    product.result = options.accumulate ? Result::add : Result::store;
    if (job.gate) {
      product.result = job.gate == job.matrix ? Result::own_gate : weights == job.gate ? Result::store : Result::gate;
    }
    kernels_.multiply(product);
  };

  int panels = 0;
  for (const Job& job : jobs) {
    panels = std::max({panels, matrix(job.matrix).panels(), job.gate ? matrix(*job.gate).panels() : 0});
  }
  const int grain = std::max(1, kTaskProducts / kPanelRows / matrix(jobs.front().matrix).columns / jobs.front().count);
  for (const Pass pass : passes_for(jobs)) {
    at_hand_.clear();
    for (const Job& job : jobs) {
      if (!is_streamed(turn_of(job, pass))) at_hand_.push_back(&job);
    }
    const int tasks = static_cast<int>(at_hand_.size()) * panels;
    const auto run_task = [&](int task) {
      const Job& job = *at_hand_[task / panels];
      const auto [first, second] = turn_of(job, pass);
      run(job, first, task % panels, nullptr);
      run(job, second, task % panels, nullptr);
    };
    if (at_hand_.size() == jobs.size()) {
      threads_.for_each(tasks, grain, run_task);
      continue;
    }
    const auto run_streamed = [&](int index, int which, int panel, std::byte* packed) {
      const Turn turn = turn_of(jobs[index], pass);
      run(jobs[index], which == 0 ? turn.first : turn.second, panel, packed);
    };
    weights_.stream().run(std::cref(run_streamed), {tasks, std::cref(run_task)});
    for (const Job& job : jobs) {
      const Turn turn = turn_of(job, pass);
      if (!is_streamed(turn)) continue;
      weights_.note_read(*turn.first);
      if (turn.second) weights_.note_read(*turn.second);
    }
  }
}

}  // namespace quire::cpu
