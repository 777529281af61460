#include "kv_transfer/host_tier.h"

namespace quire {

HostTier::Page::~Page() {
  const std::lock_guard lock(tier_.free_mutex_);
  tier_.free_.insert(tier_.free_.end(), blocks_.begin(), blocks_.end());
}

HostTier::HostTier(std::size_t bytes, std::size_t block_bytes)
    : block_bytes_(block_bytes),
      capacity_(bytes / (block_bytes + kBookkeepingBytes)),
      memory_(Mapping::anonymous(capacity_ * block_bytes)) {}

std::vector<bool> HostTier::find(std::span<const tiers::Key> keys) {
  std::vector<bool> found;
  const std::lock_guard lock(mutex_);
  for (const tiers::Key& key : keys) {
    const auto entry = entries_.find(name_of(key));
    found.push_back(entry != entries_.end() && entry->second.page->is_filled());
    if (entry != entries_.end()) renew(entry, key.stamp);
  }
  return found;
}

std::shared_ptr<const HostTier::Page> HostTier::get(const tiers::Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name_of(key));
  return entry != entries_.end() && entry->second.page->is_filled() ? entry->second.page : nullptr;
}

std::shared_ptr<HostTier::Page> HostTier::add(const tiers::Key& key, std::size_t blocks) {
  const std::lock_guard lock(mutex_);
  const auto known = entries_.find(name_of(key));
  if (known != entries_.end()) renew(known, key.stamp);
  if (known != entries_.end() || blocks > capacity_) return nullptr;
  std::vector<char*> taken = take_blocks(blocks);
  for (; taken.empty(); taken = take_blocks(blocks)) {
    if (order_.empty() || order_.begin()->first >= key.stamp) return nullptr;
    const auto oldest = entries_.find(*order_.begin()->second);
    if (!oldest->second.page->is_filled()) return nullptr;  // Dropping it would free nothing yet.
    drop(oldest);
  }
  auto& [name, entry] =
      *entries_.emplace(name_of(key), Entry{std::make_shared<Page>(*this, std::move(taken)), key.tenant}).first;
  entry.place = order_.emplace(key.stamp, &name);
  return entry.page;
}

void HostTier::forget(const tiers::TenantTag& tenant) {
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->second.tenant == tenant ? drop(entry) : std::next(entry);
  }
}

std::vector<char*> HostTier::take_blocks(std::size_t count) {
  const std::lock_guard lock(free_mutex_);
  if (free_.size() + (capacity_ - touched_) < count) return {};
  while (free_.size() < count) free_.push_back(memory_.as<char>() + touched_++ * block_bytes_);
  std::vector<char*> taken(free_.rbegin(), free_.rbegin() + static_cast<std::ptrdiff_t>(count));
  free_.resize(free_.size() - count);
  return taken;
}

void HostTier::renew(Entries::iterator entry, tiers::Stamp stamp) {
  if (stamp <= entry->second.place->first) return;
  order_.erase(entry->second.place);
  entry->second.place = order_.emplace(stamp, &entry->first);
}

HostTier::Entries::iterator HostTier::drop(Entries::iterator entry) {
  order_.erase(entry->second.place);
  return entries_.erase(entry);
}

}  // namespace quire
