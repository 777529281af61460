#include "engine/tenants.h"

#include <algorithm>

namespace quire {
namespace {

constexpr std::size_t kFewestTenantsToSweep = 128;

}  // namespace

TenantId Tenants::id_of(const std::string& name) {
  if (const auto known = ids_.find(name); known != ids_.end()) return known->second;
  if (spare_ids_.empty()) {
    spare_ids_.emplace(static_cast<int>(records_.size()));
    records_.emplace_back();
  }
  return ids_[name] = spare_ids_.extract(spare_ids_.begin()).value();
}

void Tenants::note_ended(TenantId tenant, EndedRequest request) {
  std::deque<EndedRequest>& ended = records_[tenant.value()].ended;
  ended.push_back(std::move(request));
  if (ended.size() > TenantView::kMostConversations) ended.pop_front();
}

bool Tenants::is_due_for_sweep() const {
  return ids_.size() >= std::max(2 * kept_by_last_sweep_, kFewestTenantsToSweep);
}

void Tenants::sweep(const std::function<bool(TenantId)>& release) {
  const std::lock_guard lock(mutex_);
  std::erase_if(ids_, [&](const auto& entry) {
    const auto& [name, id] = entry;
    if (enrolled_.contains(name) || !release(id)) return false;
    records_[id.value()] = {};
    spare_ids_.insert(id);
    return true;
  });
  kept_by_last_sweep_ = ids_.size();
}

void Tenants::enroll(const std::string& name) {
  const std::lock_guard lock(mutex_);
  enrolled_.insert(name);
}

std::vector<std::string> Tenants::enrolled() const {
  const std::lock_guard lock(mutex_);
  return {enrolled_.begin(), enrolled_.end()};
}

}  // namespace quire
