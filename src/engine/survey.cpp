#include "engine/survey.h"

#include <algorithm>

namespace quire {
namespace {

const char* kind_of(const KvLayout& layout, std::size_t group) {
  if (group >= layout.groups.size()) return group == layout.groups.size() ? "recurrent" : "pictures";
  if (layout.groups[group].kv_heads == 0) return "latent";
  return layout.groups[group].attention_span == AttentionSpan{} ? "full" : "window";
}

}  // namespace

TenantView survey(const KvCache& cache, TenantId tenant, std::vector<const Request*> requests) {
  TenantView view;
  std::vector<PageId> held;
  std::ranges::sort(requests, {}, [](const Request* request) {
    return std::pair(!request->sequence.is_running(), request->sequence.cached.id);
  });
  for (const Request* request : requests) {
    request->sequence.cached.list_pages(held);
    ++(request->sequence.is_running() ? view.running : view.waiting);
    if (view.sequences.size() == TenantView::kMostRequests) continue;
    view.sequences.push_back({request->label, request->sequence.is_running(), request->sequence.cached.prompt_length,
                              request->sequence.computed().value(),
                              request->sequence.end().value() - request->sequence.cached.prompt_length});
  }

  const KvLayout& layout = cache.layout();
  const std::vector<PoolUsage> groups = cache.pool().usage_of(tenant, held);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (cache.pool().blocks_per_page(static_cast<int>(group)) == 0) continue;
    auto share = std::ranges::find(view.shares, kind_of(layout, group), &TenantView::Share::kind);
    if (share == view.shares.end()) share = view.shares.insert(share, {kind_of(layout, group)});
    share->held_bytes += groups[group].held * layout.block_bytes;
    share->leased_bytes += groups[group].leased * layout.block_bytes;
    share->cached_bytes += groups[group].cached * layout.block_bytes;
  }
  return view;
}

}  // namespace quire
