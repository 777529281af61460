#include "engine/setup/planner.h"

#include <algorithm>
#include <numeric>

#include "engine/setup/host_share.h"
#include "engine/setup/model_stages.h"
#include "engine/setup/search.h"
#include "engine/setup/step_sizes.h"

namespace quire {
namespace {

/// No weight gets memory before the default pool holds a sequence of the first length; or, if that would take over half
/// of the memory, of the second.
constexpr int kUsefulTokens = 4096;
constexpr int kFewestTokens = 512;

/// If the weights do not fit a memory anyway, a few more that are elsewhere cost less than a short context does.
constexpr std::size_t kPoolShare = 8;

constexpr int kAllExperts = 256;

std::size_t saturated_difference(std::size_t bytes, std::size_t taken) {
  return bytes - std::min(bytes, taken);
}

class PlacementSearch {
 public:
  PlacementSearch(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                  const Budgets& budgets)
      : options_(options),
        budgets_(budgets),
        settings_(settings),
        kind_(budgets.gpus.empty() ? DeviceChoice::Kind::cpu : budgets.gpus.front().gpu.choice.kind),
        stages_({weights.program, weights.catalog, settings.layout}, kind_) {
    settings_.vision = weights.vision;
    const KvLayout& layout = settings.layout;
    std::size_t bytes = budgets.gpus.empty() ? budgets.host : 0;
    for (const Budgets::OfGpu& gpu : budgets.gpus) bytes += gpu.bytes;
    most_blocks_ = count_blocks(layout, options.cache_memory.value_or(bytes));

    Settings largest = settings_;
    least_tokens_ = options.max_context.value_or(std::min(kUsefulTokens, settings.max_context));
    largest.pool_blocks = pool_for(stages_.finest_layout(), {most_blocks_});
    largest.max_context = std::max(longest_fitting(layout, largest.pool_blocks, settings.max_context), 1);
    steps_ = StepSizes::plan(weights, largest, options, budgets, may_share_experts());

    if (options.max_context) return;
    const std::size_t spare_blocks =
        count_blocks(layout, saturated_difference(bytes, steps_.smallest * budgets.gpus.size()));
    least_tokens_ =
        std::min(least_tokens_, std::max(longest_fitting(layout, spare_blocks / 2, least_tokens_), kFewestTokens));
  }

  PlacedModel run() const {
    Wish wish{options_.cache_memory ? most_blocks_ : 0};
    if (!budgets_.gpus.empty() && reach(wish) < stages_.count()) wish = give_way(wish);
    wish.pool_blocks = grown_pool(wish);
    return finish(arrange(wish));
  }

 private:
  /// What the GPUs must have room for, beside their layers' dense weights.
  struct Wish {
    std::size_t pool_blocks = 0;
    int experts = kAllExperts;  ///< So many of each `kAllExperts`.
  };

  /// The GPUs that have layers, and the stages of each. A further range of stages is the CPU's.
  struct Cut {
    std::vector<int> gpus;
    std::vector<StageRange> ranges;

    int reach() const { return gpus.empty() ? 0 : ranges[gpus.size() - 1].end; }
  };

  /// A placement but for the weights in the host's memory.
  struct Arrangement {
    Cut cut;
    KvLayout layout;
    std::size_t pool_blocks = 0;
    std::vector<Placement::Part> parts;
    std::vector<HostDemand> demands;  ///< [parts]

    std::size_t host_pool_bytes() const { return parts.back().is_on_gpu() ? 0 : parts.back().pool_bytes; }
  };

  /// Only where that changes no bit.
  bool may_share_experts() const {
    return kind_ == DeviceChoice::Kind::cuda && stages_.on_host({0, stages_.count()}).experts > 0 &&
           !(stages_.has_float_experts() && options_.numerics == Numerics::native);
  }

  /// For a model that the GPUs cannot hold whole. Experts leave them before layers do.
  Wish give_way(Wish wish) const {
    if (may_share_experts() && reach({wish.pool_blocks, 0}) > reach(wish)) wish.experts = 0;
    const Wish roomier{std::max(wish.pool_blocks, most_blocks_ / kPoolShare), wish.experts};
    if (reach(wish) == stages_.count() ? reach(roomier) == stages_.count() : reach(roomier) > 0) wish = roomier;
    const int reached = reach(wish);
    wish.experts = largest_such(wish.experts, kAllExperts,
                                [&](int experts) { return reach({wish.pool_blocks, experts}) == reached; });
    return wish;
  }

  /// The pool takes what is left of the GPUs that are in use, and half of what is left of the host's memory.
  std::size_t grown_pool(const Wish& wish) const {
    const Arrangement least = arrange(wish);
    const std::size_t room = host_room(least);
    std::size_t weights = 0;
    for (const HostDemand& demand : least.demands) weights += demand.bytes();
    weights = std::min(weights, budgets_.host_weights);
    const std::size_t on_host = weights + least.host_pool_bytes() <= room ? (room - weights) / 2 : room / kPoolShare;
    const std::size_t most = largest_such(least.pool_blocks, most_blocks_, [&](std::size_t blocks) {
      const Arrangement grown = arrange({blocks, wish.experts});
      return grown.cut.gpus == least.cut.gpus && grown.cut.reach() == least.cut.reach() &&
             grown.host_pool_bytes() <= on_host;
    });
    return uses_host_as_gpu(least.cut) ? std::midpoint(least.pool_blocks, most) : most;
  }

  bool uses_host_as_gpu(const Cut& cut) const {
    return !cut.gpus.empty() && budgets_.gpus[cut.gpus.front()].gpu.shares_host_memory();
  }

  /// For weights, the pool, and a tier of the default size.
  std::size_t host_room(const Arrangement& arrangement) const {
    const std::size_t steps = arrangement.parts.back().is_on_gpu() ? 0 : steps_.host;
    return saturated_difference(budgets_.host, steps + requested_tier().value_or(0));
  }

  std::optional<std::size_t> requested_tier() const { return options_.prefix_cache ? options_.host_cache_memory : 0; }

  /// A default pool holds `least_tokens_`, even if a cut has made its pages larger.
  std::size_t pool_for(const KvLayout& layout, const Wish& wish) const {
    return options_.cache_memory ? wish.pool_blocks : std::max(wish.pool_blocks, layout.pool_blocks_for(least_tokens_));
  }

  int reach(const Wish& wish) const { return fill_gpus(wish).reach(); }

  /// Each GPU in turn takes as many stages as it has room for.
  Cut fill_gpus(const Wish& wish) const {
    Cut cut{.ranges = {{0, stages_.count()}}};
    for (int gpu = 0; gpu < std::ssize(budgets_.gpus) && cut.reach() < stages_.count(); ++gpu) {
      const auto extended = [&](int end) {
        Cut longer = cut;
        longer.gpus.push_back(gpu);
        longer.ranges.back().end = end;
        if (end < stages_.count()) longer.ranges.push_back({end, stages_.count()});
        return longer;
      };
      const int end = largest_such(cut.reach(), stages_.count(), [&](int at) { return fits(extended(at), wish); });
      if (end > cut.reach()) cut = extended(end);
    }
    return cut;
  }

  bool fits(const Cut& cut, const Wish& wish) const {
    const KvLayout layout = stages_.layout(cut.ranges);
    for (int at = 0; at < std::ssize(cut.gpus); ++at) {
      const WeightSizes sizes = stages_.on_device(cut.ranges[at]);
      const StepSizes::OfGpu& steps = steps_.gpus[cut.gpus[at]];
      std::size_t rest = steps.alone + sizes.experts;
      if (wish.experts < kAllExperts && sizes.experts > 0) {
        rest = std::min(rest, steps.sharing + sizes.experts * wish.experts / kAllExperts);
      }
      const std::size_t pool = layout.blocks_on(at, pool_for(layout, wish)) * layout.block_bytes;
      if (sizes.dense + pool + rest > budgets_.gpus[cut.gpus[at]].bytes) return false;
    }
    return true;
  }

  Arrangement arrange(const Wish& wish) const {
    Arrangement all{fill_gpus(wish)};
    all.layout = stages_.layout(all.cut.ranges);
    all.pool_blocks = pool_for(all.layout, wish);
    for (int at = 0; at < std::ssize(all.cut.ranges); ++at) {
      const StageRange range = all.cut.ranges[at];
      Placement::Part& part = all.parts.emplace_back();
      part.first_operation = stages_.first_operation(range.first);
      part.pool_bytes = all.layout.blocks_on(at, all.pool_blocks) * all.layout.block_bytes;
      if (at < std::ssize(all.cut.gpus)) {
        all.demands.push_back(put_on_gpu(part, all.cut.gpus[at], range));
      } else {
        part.step_bytes = steps_.host;
        all.demands.push_back(HostDemand::of_cpu(stages_.on_host(range)));
      }
    }
    return all;
  }

  /// Experts get all that the GPU has left.
  HostDemand put_on_gpu(Placement::Part& part, int gpu, StageRange range) const {
    const WeightSizes sizes = stages_.on_device(range);
    part.device = budgets_.gpus[gpu].gpu.choice;
    part.most_gpu_bytes = budgets_.gpus[gpu].bytes;
    part.step_bytes = steps_.gpus[gpu].alone;
    const std::size_t left = part.most_gpu_bytes - sizes.dense - part.pool_bytes;
    if (part.step_bytes + sizes.experts > left) {
      part.step_bytes = steps_.gpus[gpu].sharing;
      const std::size_t slots = (left - part.step_bytes) / sizes.largest_expert;
      part.gpu_expert_bytes = std::min(slots * sizes.largest_expert, sizes.experts);
    }
    const std::size_t experts = part.gpu_expert_bytes.value_or(sizes.experts);
    const double share = ratio_of(experts, sizes.experts);
    part.weights.gpu = sizes.dense + experts;
    part.token_reads.gpu = sizes.token_dense + share_of(sizes.token_experts, share);
    return part.gpu_expert_bytes ? HostDemand::of_gpu(stages_.on_host(range), share) : HostDemand();
  }

  PlacedModel finish(Arrangement all) const {
    std::size_t left = saturated_difference(host_room(all), all.host_pool_bytes());
    share_host_memory(std::min(left, budgets_.host_weights), all.demands, all.parts);
    for (const Placement::Part& part : all.parts) left -= part.host_bytes;

    Placement placement{.device = all.parts.front().device,
                        .numerics = options_.numerics.value_or(default_numerics(all.parts)),
                        .parts = all.parts,
                        .host_cache_bytes = requested_tier().value_or(default_tier(all, left))};
    for (int gpu = 0; gpu < std::ssize(budgets_.gpus); ++gpu) {
      if (std::ranges::count(all.cut.gpus, gpu) > 0) {
        if (gpu > all.cut.gpus.front()) placement.device.further.push_back(*budgets_.gpus[gpu].gpu.choice.number);
      } else if (all.cut.reach() < stages_.count() || gpu < all.cut.gpus.back()) {
        placement.too_small.push_back(budgets_.gpus[gpu]);
      }
    }

    Settings settings = settings_;
    settings.layout = std::move(all.layout);
    settings.pool_blocks = all.pool_blocks;
    settings.host_cache_bytes = placement.host_cache_bytes;
    settings.limits = steps_.limits;
    settings.limits.streams_weights =
        placement.token_reads().file > 0 ||
        std::ranges::any_of(all.parts, [](const Placement::Part& part) { return part.gpu_expert_bytes.has_value(); });
    return {std::move(placement), std::move(settings)};
  }

  /// Portable wherever native bits would depend on how much the CPU has.
  Numerics default_numerics(std::span<const Placement::Part> parts) const {
    if (parts.front().device.kind == DeviceChoice::Kind::vulkan) return Numerics::native;
    const auto is_mixed = [&](const Placement::Part& part) {
      return !part.is_on_gpu() || (part.gpu_expert_bytes && stages_.has_float_experts());
    };
    return std::ranges::any_of(parts, is_mixed) ? Numerics::portable : Numerics::native;
  }

  /// The tier has a copy of what the pool holds, so it helps only if it is clearly larger.
  std::size_t default_tier(const Arrangement& all, std::size_t left) const {
    if (all.cut.gpus.empty() || uses_host_as_gpu(all.cut)) return 0;
    const std::size_t pool = all.pool_blocks * all.layout.block_bytes;
    const std::size_t bytes = std::clamp(4 * pool, left / 8, left / 2);
    return bytes >= pool + pool / 2 ? bytes : 0;
  }

  const EngineOptions& options_;
  const Budgets& budgets_;
  Settings settings_;
  DeviceChoice::Kind kind_;
  ModelStages stages_;
  int least_tokens_ = 0;  ///< That a default pool holds.
  std::size_t most_blocks_ = 0;
  StepSizes steps_;
};

}  // namespace

PlacedModel place_model(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                        const Budgets& budgets) {
  PlacedModel placed = PlacementSearch(weights, settings, options, budgets).run();
  if (budgets.gpus.empty() || placed.placement.parts.front().is_on_gpu()) return placed;
  // GPUs that got nothing have no say in the size of the pool and of steps.
  placed = PlacementSearch(weights, settings, options, {budgets.host, budgets.host_weights}).run();
  placed.placement.too_small = budgets.gpus;
  return placed;
}

}  // namespace quire
