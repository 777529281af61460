#include "backend/cpu/products.h"

#include <functional>
#include <utility>

namespace quire::cpu {
namespace {

using Result = PanelProduct::Result;

/// The fewest multiplications that are worth handing to another thread.
constexpr int kTaskProducts = 1 << 15;

/// The activations that stay in a core's second-level cache, while several panels pass them.
constexpr int kTileBytes = 512 << 10;
constexpr int kLeastTileTokens = 32;
constexpr int kMostTaskPanels = 8;

/// With this many tasks for each thread, the last one to finish keeps the others waiting only briefly.
constexpr int kTasksPerThread = 8;

constexpr int kNoPlace = -1;

/// The tokens that pass a task's panels together.
int tile_tokens(int blocks) {
  const int fitting = kTileBytes / (blocks * static_cast<int>(sizeof(ActivationBlock)));
  return std::clamp(fitting - fitting % 8, kLeastTileTokens, kPanelTokens);
}

}  // namespace

PanelProduct Products::prepare(std::span<const Job> jobs, const Rows& in, const Options& options) {
  const std::span<const int> sources = options.sources;
  const int places = sources.empty() ? in.count : static_cast<int>(sources.size());
  floats_.resize(places);
  first_places_.assign(in.count, kNoPlace);
  next_places_.resize(places);
  for (int place = 0; place < places; ++place) {
    const int row = sources.empty() ? place : sources[place];
    floats_[place] = in[row];
    next_places_[place] = std::exchange(first_places_[row], place);
  }
  const auto any_band = [&](const auto& is_such) {
    const auto has_such = [&](MatrixId id) { return std::ranges::any_of(matrix(id).bands, is_such); };
    return std::ranges::any_of(
        jobs, [&](const Job& job) { return has_such(job.matrix) || (job.gate && has_such(*job.gate)); });
  };
  const bool quantizes = any_band([](const PackedMatrix::Band& band) { return is_coded(band.form.format); });
  const bool rounds =
      uses_bf16_ && any_band([](const PackedMatrix::Band& band) { return band.form.format == WeightFormat::bf16; });

  // Strides of an odd number of lines spread the tokens over the sets of the cache.
  const int blocks = matrix(jobs.front().matrix).blocks();
  const std::size_t block_stride = places | 1;
  const std::size_t bf16_stride = static_cast<std::size_t>(blocks | 1) * kBlockColumns / 2;
  ActivationBlock* const quantized = quantizes ? at_least(quantized_, blocks * block_stride) : nullptr;
  Bf16Pair* const rounded = rounds ? at_least(rounded_, places * bf16_stride) : nullptr;
  const auto prepare_row = [&](int row) {
    if (options.make_row) options.make_row(row);
    const int first = first_places_[row];
    for (int place = first; place != kNoPlace; place = next_places_[place]) {
      if (rounds) kernels_.round_to_bf16(in[row], blocks, rounded + place * bf16_stride);
      if (quantizes && place == first) kernels_.quantize(in[row], blocks, quantized + place, block_stride);
      for (int block = 0; quantizes && place != first && block < blocks; ++block) {
        quantized[block * block_stride + place] = quantized[block * block_stride + first];
      }
    }
  };
  if (quantizes || rounds || options.make_row) {
    threads_.for_each(in.count, Rows::grain_for(in.width + options.made_columns), prepare_row);
  }
  return {.floats = floats_.data(),
          .blocks = quantized,
          .block_stride = block_stride,
          .bf16 = rounded,
          .bf16_stride = bf16_stride};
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
  PanelProduct shared = prepare(jobs, in, options);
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
    if (product.bf16 != nullptr) product.bf16 += job.first * product.bf16_stride;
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
  const PackedMatrix& shape = matrix(jobs.front().matrix);
  const int tile = tile_tokens(shape.blocks());
  const int most_tokens = std::ranges::max(jobs, {}, &Job::count).count;
  const int balanced = static_cast<int>(jobs.size()) * panels / (threads_.size() * kTasksPerThread);
  const int task_panels = most_tokens > tile ? std::clamp(balanced, 1, kMostTaskPanels) : 1;
  const int job_tasks = divide_up(panels, task_panels);
  const int grain = std::max(1, kTaskProducts / kPanelRows / shape.columns / jobs.front().count);
  for (const Pass pass : passes_for(jobs)) {
    at_hand_.clear();
    for (const Job& job : jobs) {
      if (!is_streamed(turn_of(job, pass))) at_hand_.push_back(&job);
    }
    const int tasks = static_cast<int>(at_hand_.size()) * job_tasks;
    const auto run_task = [&](int task) {
      const Job& job = *at_hand_[task / job_tasks];
      const auto [first, second] = turn_of(job, pass);
      const int first_panel = task % job_tasks * task_panels;
      const int each = round_up(divide_up(job.count, std::max(divide_up(job.count, tile), 1)), 8);
      for (int token = 0; token < job.count; token += each) {
        const Job part{job.matrix, job.gate, job.first + token, std::min(each, job.count - token)};
        for (int panel = first_panel; panel < first_panel + task_panels; ++panel) {
          run(part, first, panel, nullptr);
          run(part, second, panel, nullptr);
        }
      }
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
