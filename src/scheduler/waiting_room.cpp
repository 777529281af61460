#include "scheduler/waiting_room.h"

#include <algorithm>

namespace quire {

void WaitingRoom::add(Sequence& sequence) {
  if (index(sequence) >= tenants_.size()) tenants_.resize(index(sequence) + 1);
  tenants_[index(sequence)].queue.insert(&sequence);
  ++size_;
}

void WaitingRoom::remove(Sequence& sequence) {
  tenants_[index(sequence)].queue.erase(&sequence);
  --size_;
}

Sequence* WaitingRoom::next() const {
  // A priority means nothing to another tenant, so it is left out here.
  const auto claim = [&](const Sequence& sequence) {
    const auto [priority, deadline, arrival] = sequence.turn();
    return std::tuple(running(sequence), deadline, arrival);
  };
  Sequence* best = nullptr;
  for (const Tenant& tenant : tenants_) {
    if (tenant.queue.empty()) continue;
    Sequence* first = *tenant.queue.begin();
    if (best == nullptr || claim(*first) < claim(*best)) best = first;
  }
  return best;
}

void WaitingRoom::count_served(const Sequence& of_tenant, int tokens) {
  std::int64_t& served = tenants_[index(of_tenant)].served;
  least_served_ = std::max(least_served_, served);
  served = least_served_ + tokens;
}

void WaitingRoom::retire(TenantId tenant) {
  if (tenant.value() < std::ssize(tenants_)) tenants_[tenant.value()] = {};
}

}  // namespace quire
