#include "cache/eviction_queue.h"

namespace quire {

void EvictionQueue::charge(TenantId tenant, std::ptrdiff_t blocks) {
  if (tenant.value() >= std::ssize(shares_)) shares_.resize(tenant.value() + 1);
  shares_[tenant.value()].blocks += blocks;
}

void EvictionQueue::insert(TenantId tenant, const PageRank& rank, PageId page) {
  shares_[tenant.value()].idle.insert(key(rank, page));
}

void EvictionQueue::erase(TenantId tenant, const PageRank& rank, PageId page) {
  shares_[tenant.value()].idle.erase(key(rank, page));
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
