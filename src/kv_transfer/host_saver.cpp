#include "kv_transfer/host_saver.h"

namespace quire {

void HostSaver::add(const tiers::KeyChain& keys, std::span<const StatePart> parts) {
  for (const StatePart& part : parts) keys_.push_back(keys.key(part.group, part.end));
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  pending_ += parts.size();
  wake_();
}

void HostSaver::poll() {
  for (std::size_t copied = copied_batches_.exchange(0); copied > 0; --copied) leases_.pop_front();
  start_added();
}

void HostSaver::forget(const tiers::TenantTag& tenant) {
  std::size_t kept = 0;
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    if (keys_[part].tenant == tenant) continue;
    keys_[kept] = keys_[part];
    parts_[kept++] = parts_[part];
  }
  pending_ -= parts_.size() - kept;
  keys_.resize(kept);
  parts_.resize(kept);
  tier_.storage.forget(tenant);
}

void HostSaver::start_added() {
  if (keys_.empty()) return;
  // All are renewed first, or a sequence's new pages could take the place of its start.
  const std::vector<bool> found = tier_.storage.find(keys_);
  std::vector<std::shared_ptr<HostTier::Page>> pages;
  std::vector<PageLease> leases;
  BlockPairs pairs;
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    std::optional<PageLease> lease = found[part] ? std::nullopt : write_back_.lease(parts_[part].page);
    if (!lease) continue;
    const PageLocation location = copier_.locate(parts_[part]);
    std::shared_ptr<HostTier::Page> page = tier_.storage.add(keys_[part], location.blocks.size());
    if (!page) continue;
    pairs.add(location, page->blocks());
    pages.push_back(std::move(page));
    leases.push_back(*std::move(lease));
  }
  pending_ -= parts_.size() - pages.size();
  keys_.clear();
  parts_.clear();
  if (pages.empty()) return;

  leases_.push_back(std::move(leases));
  worker_.post([this, pairs = std::move(pairs), pages = std::move(pages)]() mutable {
    if (copier_.copy_to_host(pairs)) {
      for (auto& page : pages) std::exchange(page, nullptr)->mark_filled();  // So that dropping it frees its blocks.
      tier_.health.note_written(pairs.bytes());
    }
    ++copied_batches_;
    pending_ -= pages.size();
    wake_();
  });
}

}  // namespace quire
