#include "engine/setup/planner.h"

#include <algorithm>
#include <numeric>

#include "engine/setup/host_share.h"
#include "engine/setup/memory_manager.h"
#include "engine/setup/model_stages.h"
#include "engine/setup/search.h"
#include "engine/setup/step_sizes.h"

namespace quire {
namespace {

/// No weight gets memory before the default pool holds a sequence of the first length; or, if that would take over half
/// of the memory, of the second.
constexpr int kUsefulTokens = 4096;
constexpr int kFewestTokens = 512;

/// If the weights do not fit a memory anyway, a few more that are elsewhere cost less than a short context does. But
/// every token waits for each dense weight that is elsewhere, so the pool displaces at most half as many again.
constexpr std::size_t kPoolShare = 8;

/// Weights that do not fit the host's memory leave this much of it to requests, which a server bounds by as much.
constexpr std::size_t kMostRequestBytes = std::size_t{1} << 30;

/// The share of the experts that a GPU holds is searched in steps of one in so many.
constexpr int kAllExperts = 4096;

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
    std::size_t gpu_bytes = 0;
    for (const Budgets::OfGpu& gpu : budgets.gpus) gpu_bytes += gpu.bytes;
    const std::size_t bytes = budgets.gpus.empty() ? budgets.host : gpu_bytes;
    most_blocks_ = count_blocks(layout, options.cache_memory.value_or(bytes));

    Settings largest = settings_;
    least_tokens_ = options.max_context.value_or(std::min(kUsefulTokens, settings.max_context));
    largest.pool_blocks =
        std::min(pool_for(stages_.finest_layout(), {most_blocks_}), count_blocks(layout, gpu_bytes + budgets.host));
    largest.max_context = std::max(longest_fitting(layout, largest.pool_blocks, settings.max_context), 1);
    steps_ = StepSizes::plan(weights, largest, options, budgets, may_share_experts());

    if (options.max_context) return;
    const std::size_t spare_blocks =
        count_blocks(layout, saturated_difference(bytes, steps_.smallest * budgets.gpus.size()));
    least_tokens_ =
        std::min(least_tokens_, std::max(longest_fitting(layout, spare_blocks / 2, least_tokens_), kFewestTokens));
  }

  PlacedModel run() const {
    GpuNeed need{options_.cache_memory ? most_blocks_ : 0};
    if (!budgets_.gpus.empty()) need = reach(need) < stages_.count() ? give_way(need) : spread_out(need);
    need.pool_blocks = grown_pool(need);
    return finish(arrange(need));
  }

 private:
  /// What the GPUs must have room for, beside their layers' dense weights.
  struct GpuNeed {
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

  /// For a model that the GPUs hold whole. It takes one more of them rather than have a short context.
  GpuNeed spread_out(const GpuNeed& need) const {
    const std::size_t useful =
        std::min(most_blocks_ / kPoolShare, settings_.layout.pool_blocks_for(settings_.max_context));
    const GpuNeed roomier{std::max(need.pool_blocks, useful)};
    return reach(roomier) == stages_.count() ? roomier : need;
  }

  /// For a model that the GPUs cannot hold whole. Experts leave them before layers do.
  GpuNeed give_way(GpuNeed need) const {
    if (may_share_experts() && reach({need.pool_blocks, 0}) > reach(need)) need.experts = 0;
    const StageRange left_out{reach(need), stages_.count()};
    const bool has_all_layers = left_out.first == left_out.end;
    std::size_t blocks = most_blocks_ / kPoolShare;
    if (!has_all_layers) {
      blocks = std::min(blocks, count_blocks(settings_.layout, stages_.on_device(left_out).dense / 2));
    }
    const GpuNeed roomier{std::max(need.pool_blocks, blocks), need.experts};
    if (reach(roomier) >= (has_all_layers ? stages_.count() : 1)) need = roomier;
    const int reached = reach(need);
    need.experts = largest_such(need.experts, kAllExperts,
                                [&](int experts) { return reach({need.pool_blocks, experts}) == reached; });
    return need;
  }

  /// The pool takes what is left of the GPUs that are in use, and half of what is left of the host's memory.
  std::size_t grown_pool(const GpuNeed& need) const {
    const Arrangement least = arrange(need);
    const std::size_t on_host = std::max(host_pool_limit(least), least.host_pool_bytes());
    const std::size_t most = largest_such(least.pool_blocks, most_blocks_, [&](std::size_t blocks) {
      const Arrangement grown = arrange({blocks, need.experts});
      return grown.cut.gpus == least.cut.gpus && grown.cut.reach() == least.cut.reach() &&
             grown.host_pool_bytes() <= on_host;
    });
    return uses_host_as_gpu(least.cut) ? std::midpoint(least.pool_blocks, most) : most;
  }

  std::size_t host_pool_limit(const Arrangement& least) const {
    const std::size_t room = host_room(least);
    const std::size_t lacking = host_shortfall(least);
    if (lacking == 0) return (room - host_weights(least)) / 2;
    return least.demands.back().experts > 0 ? room / kPoolShare : std::min(room / kPoolShare, lacking / 2);
  }

  std::size_t host_weights(const Arrangement& arrangement) const {
    std::size_t bytes = 0;
    for (const HostDemand& demand : arrangement.demands) bytes += demand.bytes();
    return std::min(bytes, budgets_.host_weights);
  }

  std::size_t host_shortfall(const Arrangement& arrangement) const {
    return saturated_difference(host_weights(arrangement) + arrangement.host_pool_bytes(), host_room(arrangement));
  }

  bool uses_host_as_gpu(const Cut& cut) const {
    return !cut.gpus.empty() && budgets_.gpus[cut.gpus.front()].gpu.shares_host_memory();
  }

  /// For weights, the pool, and a tier of the default size.
  std::size_t host_room(const Arrangement& arrangement) const {
    const std::size_t steps = arrangement.parts.back().is_on_gpu() ? 0 : steps_.host;
    const std::size_t gpu =
        uses_host_as_gpu(arrangement.cut) ? shared_host_bytes(arrangement.parts.front(), budgets_.host) : 0;
    return saturated_difference(saturated_difference(budgets_.host, steps + gpu), requested_tier().value_or(0));
  }

  std::optional<std::size_t> requested_tier() const { return options_.prefix_cache ? options_.host_cache_memory : 0; }

  /// A default pool holds `least_tokens_`, even if a cut has made its pages larger.
  std::size_t pool_for(const KvLayout& layout, const GpuNeed& need) const {
    return options_.cache_memory ? need.pool_blocks : std::max(need.pool_blocks, layout.pool_blocks_for(least_tokens_));
  }

  int reach(const GpuNeed& need) const { return fill_gpus(need).reach(); }

  /// Each GPU in turn takes as many stages as it has room for.
  Cut fill_gpus(const GpuNeed& need) const {
    Cut cut{.ranges = {{0, stages_.count()}}};
    for (int gpu = 0; gpu < std::ssize(budgets_.gpus) && cut.reach() < stages_.count(); ++gpu) {
      const auto extended = [&](int end) {
        Cut longer = cut;
        longer.gpus.push_back(gpu);
        longer.ranges.back().end = end;
        if (end < stages_.count()) longer.ranges.push_back({end, stages_.count()});
        return longer;
      };
      const int end = largest_such(cut.reach(), stages_.count(), [&](int at) { return fits(extended(at), need); });
      if (end > cut.reach()) cut = extended(end);
    }
    return cut;
  }

  bool fits(const Cut& cut, const GpuNeed& need) const {
    const KvLayout layout = stages_.layout(cut.ranges);
    for (int at = 0; at < std::ssize(cut.gpus); ++at) {
      const WeightSizes sizes = stages_.on_device(cut.ranges[at]);
      const StepSizes::OfGpu& steps = steps_.gpus[cut.gpus[at]];
      std::size_t rest = steps.alone + sizes.experts;
      if (need.experts < kAllExperts && sizes.experts > 0) {
        rest = std::min(rest, steps.sharing + sizes.experts * need.experts / kAllExperts);
      }
      const std::size_t pool = layout.blocks_on(at, pool_for(layout, need)) * layout.block_bytes;
      if (sizes.dense + pool + rest > budgets_.gpus[cut.gpus[at]].bytes) return false;
    }
    return true;
  }

  Arrangement arrange(const GpuNeed& need) const {
    Arrangement all{fill_gpus(need)};
    all.layout = stages_.layout(all.cut.ranges);
    all.pool_blocks = pool_for(all.layout, need);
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
    const std::size_t room = host_room(all);
    const std::size_t for_requests = std::min({kMostRequestBytes, room / kPoolShare, host_shortfall(all) / 2});
    std::size_t left = saturated_difference(room, all.host_pool_bytes() + for_requests);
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
    settings.limits.outputs = settings.capacity().outputs;
    settings.limits.streams_weights =
        placement.token_reads().file > 0 ||
        std::ranges::any_of(all.parts, [](const Placement::Part& part) { return part.gpu_expert_bytes.has_value(); });
    return {std::move(placement), std::move(settings)};
  }

  /// Portable wherever native bits would depend on how much of the model each device has.
  Numerics default_numerics(std::span<const Placement::Part> parts) const {
    if (parts.front().device.kind == DeviceChoice::Kind::vulkan) return Numerics::native;
    const auto is_mixed = [&](const Placement::Part& part) {
      return !part.is_on_gpu() || (part.gpu_expert_bytes && stages_.has_float_experts());
    };
    const auto is_unlike = [&](const Budgets::OfGpu& one) { return one.gpu.kind != budgets_.gpus.front().gpu.kind; };
    return std::ranges::any_of(parts, is_mixed) || std::ranges::any_of(budgets_.gpus, is_unlike) ? Numerics::portable
                                                                                                 : Numerics::native;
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
