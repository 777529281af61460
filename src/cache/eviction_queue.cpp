#include "cache/eviction_queue.h"

namespace quire {

void EvictionQueue::charge(TenantId tenant, std::ptrdiff_t blocks) {
  if (tenant.value() >= std::ssize(shares_)) shares_.resize(tenant.value() + 1);
  shares_[tenant.value()].blocks += blocks;
}

std::ptrdiff_t EvictionQueue::blocks_of(TenantId tenant) const {
  return tenant.value() < std::ssize(shares_) ? shares_[tenant.value()].blocks : 0;
}

void EvictionQueue::insert(TenantId tenant, const PageRank& rank, PageId page, std::size_t blocks) {
  Share& share = shares_[tenant.value()];
  share.idle.insert(key(rank, page));
  share.idle_blocks += blocks;
  share.idle_blocks_by_priority[rank.priority] += blocks;
}

void EvictionQueue::erase(TenantId tenant, const PageRank& rank, PageId page, std::size_t blocks) {
  Share& share = shares_[tenant.value()];
  share.idle.erase(key(rank, page));
  share.idle_blocks -= blocks;
  const auto level = share.idle_blocks_by_priority.find(rank.priority);
  level->second -= blocks;
  if (level->second == 0) share.idle_blocks_by_priority.erase(level);
}

std::size_t EvictionQueue::blocks_ahead_of(TenantId tenant, int priority) const {
  std::size_t blocks = 0;
  for (int index = 0; index < std::ssize(shares_); ++index) {
    if (TenantId(index) != tenant) {
      blocks += shares_[index].idle_blocks;
      continue;
    }
    for (const auto& [their_priority, theirs] : shares_[index].idle_blocks_by_priority) {
      if (their_priority >= priority) break;
      blocks += theirs;
    }
  }
  return blocks;
}

std::optional<PageId> EvictionQueue::victim() const {
  const Share* largest = nullptr;
  for (const Share& share : shares_) {
    if (!share.idle.empty() && (largest == nullptr || share.blocks > largest->blocks)) largest = &share;
  }
  if (largest == nullptr) return std::nullopt;
  return std::get<PageId>(*largest->idle.begin());
}

}  // namespace quire
