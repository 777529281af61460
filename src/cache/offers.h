#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "cache/page_pool.h"

namespace quire {

/// A group's page as far as `end`, or the recurrent state at `end`.
struct StatePart {
  int group = 0;
  TokenIndex end;
  PageRef page;
};

using OfferId = std::uint64_t;

/// State that waits for another worker to pull it. It does not depend on the prefix index, and is evicted last.
class Offers {
 public:
  explicit Offers(PagePool& pool) : pool_(pool) {}

  std::size_t size() const { return offers_.size(); }
  bool has(TenantId tenant) const;

  OfferId add(TenantId tenant, std::vector<StatePart> parts);

  /// None once the offer has been withdrawn.
  std::span<const StatePart> parts(OfferId offer) const;
  std::vector<PageLease> lease(OfferId offer);

  void withdraw(OfferId offer) { offers_.erase(offer); }

  /// Gives false if there is none.
  bool withdraw_oldest();
  void forget(TenantId tenant);

 private:
  struct Offer {
    TenantId tenant;
    std::vector<StatePart> parts;
    std::vector<PageOffer> claims;
  };

  PagePool& pool_;
  std::map<OfferId, Offer> offers_;
  OfferId last_ = 0;
};

}  // namespace quire
