// The part of KvCache that makes room: in the pool, and in the prefix index.

#include <algorithm>
#include <bit>
#include <tuple>

#include "cache/kv_cache.h"

namespace quire {
namespace {

/// Nodes without pages cost no blocks, so idle nodes have a limit of their own: this many beyond one for each block.
constexpr std::ptrdiff_t kSpareIndexNodes = 1 << 16;

/// Freeing this part of the limit at a time makes the look at all pages rare.
constexpr std::ptrdiff_t kFreedShare = 8;

}  // namespace

void KvCache::evict_page(PageId page) {
  if (features_.owns(page)) {
    evicted_blocks_ += features_.evict(page);
    return;
  }
  evicted_blocks_ += pool_.blocks(page).size();
  if (checkpoints_.owner(page) != nullptr) {
    checkpoints_.evict(page);
  } else {
    index_.evict(page);
  }
}

bool KvCache::evict_one() {
  const std::optional<PageId> victim = pool_.evictable().victim();
  if (victim) evict_page(*victim);
  return victim || offers_.withdraw_oldest();
}

PageHold KvCache::allocate(int group) {
  while (pool_.usage().free < pool_.blocks_per_page(group) && evict_one()) {
  }
  return pool_.allocate(group);
}

/// A page keeps every node on the way to it. So the index is filled by a few deep pages, and evicting in the pool's
/// order would take all the others first, for nothing.
void KvCache::bound_index() {
  const std::ptrdiff_t limit = std::ssize(pool_) + kSpareIndexNodes;
  if (index_.idle_nodes() <= limit) return;

  const TenantId tenant = index_.tenant_with_most_idle_nodes();
  std::vector<std::tuple<int, std::int64_t, int, PageId>> victims;
  for (PageId page(0); page < pool_.end_of_ids(); page = page + 1) {
    const Checkpoint* checkpoint = checkpoints_.owner(page);
    const PrefixIndex::Node* node = checkpoint != nullptr ? checkpoint->parent : index_.owner(page);
    if (node == nullptr || node->tenant != tenant || pool_.has_claim(page, ClaimKind::hold)) continue;
    // Among pages that are within twice each other's depth, the usual order holds.
    const int magnitude = static_cast<int>(std::bit_width(static_cast<unsigned>(node->depth + 1)));
    victims.emplace_back(-magnitude, pool_.rank(page).value_or(PageRank{}).score, -node->depth, page);
  }
  std::ranges::sort(victims);
  for (const auto& victim : victims) {
    if (index_.idle_nodes() <= limit - limit / kFreedShare) return;
    evict_page(std::get<PageId>(victim));
  }
}

}  // namespace quire
