#include "cache/offers.h"

#include <algorithm>

namespace quire {

bool Offers::has(TenantId tenant) const {
  return std::ranges::any_of(offers_, [&](const auto& offer) { return offer.second.tenant == tenant; });
}

OfferId Offers::add(TenantId tenant, std::vector<StatePart> parts) {
  Offer& offer = offers_[++last_];
  offer = {tenant, std::move(parts)};
  for (const StatePart& part : offer.parts) offer.claims.emplace_back(pool_, part.page.id);
  return last_;
}

std::span<const StatePart> Offers::parts(OfferId offer) const {
  const auto found = offers_.find(offer);
  return found == offers_.end() ? std::span<const StatePart>() : found->second.parts;
}

std::vector<PageLease> Offers::lease(OfferId offer) {
  std::vector<PageLease> leases;
  for (const StatePart& part : parts(offer)) leases.emplace_back(pool_, part.page.id);
  return leases;
}

bool Offers::withdraw_oldest() {
  if (offers_.empty()) return false;
  offers_.erase(offers_.begin());
  return true;
}

void Offers::forget(TenantId tenant) {
  std::erase_if(offers_, [&](const auto& offer) { return offer.second.tenant == tenant; });
}

}  // namespace quire
