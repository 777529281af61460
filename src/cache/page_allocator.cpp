#include "cache/page_allocator.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace quire {
namespace {

/// The part of the pool that optional work may take from what is cached.
constexpr std::size_t kSpareShare = 16;

/// A share of fewer pages would give a draft too little context to be worth any of the model's hits.
constexpr std::size_t kLeastDraftPages = 16;

/// Nodes without pages cost no blocks, so idle nodes have a limit of their own: this many beyond one for each block.
constexpr std::ptrdiff_t kSpareIndexNodes = 1 << 16;

/// Freeing this part of the limit at a time makes the look at all pages rare.
constexpr std::ptrdiff_t kFreedShare = 8;

}  // namespace

std::size_t PageAllocator::available_blocks(const CachedSequence& sequence, Evict evict) const {
  const std::size_t all = pool_.usage().free + pool_.usage().cached;
  if (evict == Evict::anything) return all;
  return all - std::min(pool_.evictable().blocks_ahead_of(sequence.scope.tenant, sequence.priority), pool_.size() / 2);
}

std::size_t PageAllocator::spare_blocks(const CachedSequence& sequence) const {
  const std::size_t share = std::min(available_blocks(sequence, Evict::sparingly), pool_.size() / kSpareShare);
  return std::max(pool_.usage().free + draft_surplus(), share);
}

std::size_t PageAllocator::draft_share() const {
  const std::size_t share = pool_.size() / kSpareShare;
  const std::size_t least = kLeastDraftPages * pool_.blocks_per_page(pool_.draft_group()) +
                            2 * pool_.blocks_per_page(pool_.draft_state_group());
  return share >= least ? share : 0;
}

PageHold PageAllocator::allocate(int group) {
  while (pool_.usage().free < pool_.blocks_per_page(group)) {
    const std::optional<PageId> victim = draft_surplus() > 0 ? std::nullopt : pool_.evictable().victim();
    if (victim) evict(*victim);
    if (!victim && !owners_.drafts.evict_oldest() && !owners_.offers.withdraw_oldest()) break;
  }
  return pool_.allocate(group);
}

DraftPages::Ref PageAllocator::allocate_for_draft(const CachedSequence& sequence, int group) {
  const std::size_t needed = pool_.blocks_per_page(group);
  const std::size_t drafted = owners_.drafts.blocks();
  const bool may_evict =
      drafted + needed <= draft_share() && drafted + needed <= available_blocks(sequence, Evict::sparingly);
  if (!may_evict && pool_.usage().free + drafted < needed) return {};
  while (pool_.usage().free < needed) {
    const std::optional<PageId> victim = may_evict ? pool_.evictable().victim() : std::nullopt;
    if (victim) evict(*victim);
    if (!victim && !owners_.drafts.evict_oldest()) return {};
  }
  return owners_.drafts.add(group);
}

std::optional<PageHold> PageAllocator::allocate_if_worth_it(int group, int priority, Penalty penalty) {
  while (penalty != Penalty::none && pool_.usage().free < pool_.blocks_per_page(group)) {
    const std::optional<PageId> victim = draft_surplus() > 0 ? std::nullopt : pool_.evictable().victim();
    if (!victim && owners_.drafts.evict_oldest()) continue;
    if (!victim) return std::nullopt;
    const PageRank rank = pool_.rank(*victim).value_or(PageRank{});
    if (rank.priority <= priority && rank.score > ranking_.score(0, penalty)) return std::nullopt;
    evict(*victim);
  }
  return allocate(group);
}

bool PageAllocator::take_over(PageId state) {
  while (pool_.has_claim(state, ClaimKind::offer)) owners_.offers.withdraw_oldest();
  if (pool_.claims(state) > 1) return false;
  if (owners_.checkpoints.owner(state) != nullptr) evict(state);
  return true;
}

void PageAllocator::evict(PageId page) {
  if (owners_.features.owns(page)) {
    evicted_blocks_ += owners_.features.evict(page);
    return;
  }
  evicted_blocks_ += pool_.blocks_of(page);
  if (owners_.checkpoints.owner(page) != nullptr) {
    owners_.checkpoints.evict(page);
  } else {
    owners_.index.evict(page);
  }
}

void PageAllocator::rank(const CachedSequence& sequence, PageId page, Penalty penalty) {
  const PrefixIndex::Node* node = owners_.index.owner(page);
  if (node != nullptr) pool_.raise_rank(page, {sequence.priority, ranking_.score(node->hits, penalty), node->depth});
}

Penalty PageAllocator::penalty_at(const CachedSequence& sequence, TokenIndex point) const {
  if (sequence.points.is_likely(point) || !sequence.points.contains(point)) return Penalty::none;
  const TokenIndex end = std::max(TokenIndex(sequence.prompt_length), point);
  const int new_pages = TokenRange{sequence.points.from(), end}.size() / kPageTokens;
  return new_pages * layout_.page_blocks() > ranking_.one_off_blocks() ? Penalty::one_off : Penalty::unlikely_point;
}

/// A page keeps every node on the way to it. So the index is filled by a few deep pages, and evicting in the pool's
/// order would take all the others first, for nothing.
void PageAllocator::bound_index() {
  const PrefixIndex& index = owners_.index;
  const std::ptrdiff_t limit = std::ssize(pool_) + kSpareIndexNodes;
  if (index.idle_nodes() <= limit) return;

  const TenantId tenant = index.tenant_with_most_idle_nodes();
  std::vector<std::tuple<int, std::int64_t, int, PageId>> victims;
  for (PageId page(0); page < pool_.end_of_ids(); page = page + 1) {
    const CheckpointIndex::Checkpoint* checkpoint = owners_.checkpoints.owner(page);
    const PrefixIndex::Node* node = checkpoint != nullptr ? checkpoint->parent : index.owner(page);
    if (node == nullptr || node->tenant != tenant || pool_.is_kept(page)) continue;
    // Among pages that are within twice each other's depth, the usual order holds.
    const int magnitude = static_cast<int>(std::bit_width(static_cast<unsigned>(node->depth + 1)));
    victims.emplace_back(-magnitude, pool_.rank(page).value_or(PageRank{}).score, -node->depth, page);
  }
  std::ranges::sort(victims);
  for (const auto& victim : victims) {
    if (index.idle_nodes() <= limit - limit / kFreedShare) return;
    evict(std::get<PageId>(victim));
  }
}

}  // namespace quire
