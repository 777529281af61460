#include "engine/survey.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

namespace quire {
namespace {

int tokens_through(const PrefixIndex::Node& node) {
  const bool spells_tokens = node.parent != nullptr && node.parent->depth < node.depth;
  return (spells_tokens ? start_of_page(node.depth) + node.count : end_of_page(node.depth)).value();
}

const char* kind_of(const KvLayout& layout, std::size_t group) {
  if (group >= layout.groups.size()) return group == layout.groups.size() ? "recurrent" : "pictures";
  if (layout.groups[group].kv_heads == 0) return "latent";
  return layout.groups[group].attention_span == AttentionSpan{} ? "full" : "window";
}

}  // namespace

void survey(const KvCache& cache, const Scheduler& scheduler, EngineStats& stats) {
  const PoolUsage& usage = cache.pool().usage();
  const std::size_t block_bytes = cache.layout().block_bytes;
  stats.total_bytes = cache.pool().size() * block_bytes;
  stats.used_bytes = (usage.held + usage.leased) * block_bytes;
  stats.cached_bytes = (usage.cached + usage.pinned) * block_bytes;
  stats.pinned_bytes = usage.pinned * block_bytes;
  stats.free_bytes = usage.free * block_bytes;
  stats.checkpoints = cache.states().checkpoints();
  stats.checkpoint_bytes = stats.checkpoints * cache.layout().state_blocks * block_bytes;
  stats.draft_bytes = cache.drafts().blocks() * block_bytes;
  stats.evicted_bytes = cache.allocator().evicted_blocks() * block_bytes;
  stats.running = scheduler.running();
  stats.preemptions = scheduler.preemptions();
  stats.drafted_tokens = scheduler.drafted_tokens();
  stats.accepted_tokens = scheduler.accepted_tokens();
  stats.encoded_tiles = scheduler.encoder().encoded_tiles();
}

TenantView survey(const KvCache& cache, TenantId tenant, std::vector<const Request*> requests) {
  TenantView view;
  std::vector<PageId> held;
  std::ranges::sort(requests, {}, [](const Request* request) {
    return std::pair(!request->sequence.is_running(), request->sequence.cached.id);
  });
  for (const Request* request : requests) {
    const Sequence& sequence = request->sequence;
    sequence.cached.list_pages(held);
    ++(sequence.is_running() ? view.running : view.waiting);
    if (view.sequences.size() == TenantView::kMostRequests) continue;
    view.sequences.push_back({request->label, sequence.is_running(), sequence.cached.prompt_length,
                              sequence.computed().value(), request->sampler.generated()});
  }

  const KvLayout& layout = cache.layout();
  const std::vector<PoolUsage> groups = cache.pool().usage_of(tenant, held);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (cache.pool().blocks_per_page(static_cast<int>(group)) == 0) continue;
    auto share = std::ranges::find(view.shares, kind_of(layout, group), &TenantView::Share::kind);
    if (share == view.shares.end()) share = view.shares.insert(share, {kind_of(layout, group)});
    share->held_bytes += groups[group].held * layout.block_bytes;
    share->leased_bytes += groups[group].leased * layout.block_bytes;
    share->cached_bytes += (groups[group].cached + groups[group].pinned) * layout.block_bytes;
    share->pinned_bytes += groups[group].pinned * layout.block_bytes;
  }
  return view;
}

std::vector<TenantView::Conversation> survey_conversations(const PrefixIndex& index, TenantId tenant,
                                                           const std::deque<Tenants::EndedRequest>& ended) {
  using Node = PrefixIndex::Node;
  std::map<SequenceId, const Node*> ends;
  for (const Node* node : index.ends_of(tenant)) {
    const Node*& furthest = ends[node->ended_by];
    if (furthest == nullptr || tokens_through(*node) > tokens_through(*furthest)) furthest = node;
  }

  std::vector<TenantView::Conversation> all;
  std::unordered_map<const Node*, std::size_t> first_users;
  for (const auto& [id, label] : std::views::reverse(ended)) {
    const auto end = ends.find(id);
    if (end == ends.end() || first_users.contains(end->second) || tokens_through(*end->second) == 0) continue;
    const Node* node = end->second;
    TenantView::Conversation own{label, tokens_through(*node)};
    while (node != nullptr && first_users.emplace(node, all.size()).second) node = node->parent;
    if (node != nullptr && tokens_through(*node) > 0) {
      TenantView::Conversation& other = all[first_users[node]];
      own.shared_tokens = tokens_through(*node);
      own.shares_with = other.label;
      if (own.shared_tokens > other.shared_tokens) {
        other.shared_tokens = own.shared_tokens;
        other.shares_with = label;
      }
    }
    all.push_back(std::move(own));
  }
  return all;
}

}  // namespace quire
