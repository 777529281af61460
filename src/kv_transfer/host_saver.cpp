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
  start_added();  // So that the tier knows of all that is on its way.
  tier_.storage.forget(tenant);
}

void HostSaver::start_added() {
  if (keys_.empty()) return;
  // All are renewed first, or a sequence's new pages could take the place of its start.
  const std::vector<bool> found = tier_.storage.find(keys_);
  std::vector<Copy> batch;
  std::vector<PageLease> leases;
  for (std::size_t part = 0; part < parts_.size(); ++part) {
    std::optional<PageLease> lease = found[part] ? std::nullopt : write_back_.lease(parts_[part].page);
    if (!lease) continue;
    PageLocation location = copier_.locate(parts_[part]);
    std::shared_ptr<HostTier::Page> page = tier_.storage.add(keys_[part], location.blocks.size());
    if (!page) continue;
    batch.push_back({std::move(location), std::move(page)});
    leases.push_back(*std::move(lease));
  }
  pending_ -= parts_.size() - batch.size();
  keys_.clear();
  parts_.clear();
  if (batch.empty()) return;

  leases_.push_back(std::move(leases));
  worker_.post([this, batch = std::move(batch)]() mutable {
    for (Copy& copy : batch) {
      const std::shared_ptr<HostTier::Page> page = std::move(copy.to);
      if (!copier_.copy_to_host(copy.from, page->blocks())) continue;
      page->mark_filled();
      tier_.health.note_written(copy.from.bytes());
    }
    ++copied_batches_;
    pending_ -= batch.size();
    wake_();
  });
}

}  // namespace quire
