#include "engine/setup/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "engine/setup/backends.h"
#include "engine/setup/what_if.h"

namespace quire {
namespace {

constexpr std::int64_t kShortestListed = 1024;

MemoryPlan::Fit fit_of(const KvLayout& layout, std::size_t pool_blocks, int tokens) {
  const std::size_t each = layout.peak_blocks(tokens);
  return {tokens, each * layout.block_bytes, pool_blocks < layout.pool_blocks_for(tokens) ? 0 : pool_blocks / each};
}

void divide_by_attention_span(const KvLayout& layout, int longest, MemoryPlan& plan) {
  for (const KvGroup& group : layout.groups) {
    const std::size_t page_bytes = group.blocks_per_page * layout.block_bytes;
    const int pages = group.attention_span.peak_pages(longest, layout.least_chunk);
    if (pages == pages_before(TokenIndex(longest))) {
      plan.lasting_bytes_per_token += page_bytes / kPageTokens;
    } else {
      plan.window_bytes += pages * page_bytes;
    }
  }
}

MemoryPlan plan_pool(const Settings& settings) {
  const KvLayout& layout = settings.layout;
  MemoryPlan plan{.cache_bytes = settings.pool_blocks * layout.block_bytes,
                  .least_cache_bytes = layout.pool_blocks_for(settings.max_context) * layout.block_bytes,
                  .bytes_per_token = layout.bytes_per_token(),
                  .state_bytes = layout.state_blocks * layout.block_bytes,
                  .max_context = longest_fitting(layout, settings.pool_blocks, settings.max_context),
                  .max_num_seqs = settings.limits.sequences};
  divide_by_attention_span(layout, settings.max_context, plan);
  for (std::int64_t tokens = kShortestListed; tokens < settings.max_context; tokens *= 4) {
    plan.fits.push_back(fit_of(layout, settings.pool_blocks, static_cast<int>(tokens)));
  }
  plan.fits.push_back(fit_of(layout, settings.pool_blocks, settings.max_context));
  return plan;
}

std::string refusal_of(MemoryManager& memory, const Placement& placement) {
  try {
    memory.reserve(placement);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

MemoryPlan plan_memory(const Outline& model, const EngineOptions& given, PlanEffort effort) {
  const StoredModel stored = StoredModel::from_outline(model, given);
  const EngineOptions options = fit_options(given, stored.model());
  const Settings settings = settle(options, stored.model());
  const WeightCount weights = stored.count(settings.load);
  const std::size_t free_host_bytes = available_memory();
  MemoryManager memory(options, free_host_bytes);
  ThreadPool threads(settings.threads);
  MemoryPlan plan;
  open_devices(weights, settings, DraftedModel::choose(stored, settings, options), options, memory, threads,
               [&](const OpenedModel& opened) {
                 const std::vector<Budgets::OfGpu>& gpus = opened.budgets.gpus;
                 const BytesByPlace placed = opened.placement.weights();
                 plan = plan_pool(opened.settings);
                 plan.placement = opened.placement;
                 plan.weight_bytes = opened.weight_bytes;
                 plan.free_bytes = gpus.empty() ? free_host_bytes : 0;
                 for (const Budgets::OfGpu& one : gpus) plan.free_bytes += one.gpu.free_bytes;
                 plan.refusal = refusal_of(memory, opened.placement);
                 plan.fits_memory = plan.runs() && placed.file == 0 && (gpus.empty() || placed.host == 0);
                 if (effort == PlanEffort::quick) return;
                 if (!settings.pools)
                   plan.decode = DecodeSpeed::measure(opened.placement, stored.tensors().files(), threads);
                 if (effort == PlanEffort::with_speed) return;
                 plan.least_gpu_memory = least_gpu_memory(weights, settings, options, opened.budgets);
               });
  plan.family = stored.model().family;
  plan.weight_format = name_of(weights.format);
  plan.model_context = stored.model().context;
  return plan;
}

}  // namespace quire
