#include "engine/setup/plan.h"

#include <algorithm>

#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"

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

}  // namespace

MemoryPlan plan_memory(const Outline& model, const EngineOptions& options) {
  const StoredModel stored = StoredModel::from_outline(model, options);
  const Settings settings = settle(options, stored.model());
  const KvLayout& layout = settings.layout;
  const WeightCount weights = stored.count(settings.load);
  ThreadPool threads(settings.threads);
  Placement chosen;
  Room room;
  place(options, [&](const Placement& placement) {
    chosen = placement;
    room = Room::on(*open_backend(placement, {weights.program, weights.catalog, layout}, threads));
    if (options.device.kind != DeviceChoice::Kind::automatic || !room.on_device) return;
    stored.require_room(settings.load, weights.bytes, room);
    Settings tried = settings;
    settle_pool(tried, options, room.less(weights.bytes));
  });
  const std::size_t pool_blocks =
      count_blocks(layout, options.cache_memory.value_or(room.less(weights.bytes).default_pool_bytes()));

  MemoryPlan plan{.family = stored.model().family,
                  .weight_format = std::string(name_of(weights.format)),
                  .placement = chosen,
                  .weight_bytes = weights.bytes,
                  .free_bytes = room.bytes,
                  .cache_bytes = pool_blocks * layout.block_bytes,
                  .least_cache_bytes = layout.pool_blocks_for(settings.max_context) * layout.block_bytes,
                  .bytes_per_token = layout.bytes_per_token(),
                  .state_bytes = layout.state_blocks * layout.block_bytes,
                  .model_context = stored.model().context,
                  .max_context = longest_fitting(layout, pool_blocks, settings.max_context),
                  .max_num_seqs = settings.limits.sequences};
  divide_by_attention_span(layout, settings.max_context, plan);
  for (std::int64_t tokens = kShortestListed; tokens < settings.max_context; tokens *= 4) {
    plan.fits.push_back(fit_of(layout, pool_blocks, static_cast<int>(tokens)));
  }
  plan.fits.push_back(fit_of(layout, pool_blocks, settings.max_context));
  return plan;
}

}  // namespace quire
