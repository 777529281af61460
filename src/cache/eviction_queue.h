#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "base/index.h"

namespace quire {

using PageId = Index<struct PageIdTag>;

/// Tenants have small numbers, from 0. That of a tenant which holds nothing may pass to another.
using TenantId = Index<struct TenantIdTag>;

/// How much a cached page is worth keeping, compared with others of its tenant.
struct PageRank {
  int priority = 0;        ///< The most urgent among the requests that used it. Less urgent pages go first,
  std::int64_t score = 0;  ///< then those with the lowest score,
  int depth = 0;           ///< then those furthest from the start of their sequence.
};

/// Chooses what to evict: the lowest-ranked idle page of the tenant that has the most in the cache.
class EvictionQueue {
 public:
  /// Counts a tenant's blocks in the cache, idle or not.
  void charge(TenantId tenant, std::ptrdiff_t blocks);
  std::ptrdiff_t blocks_of(TenantId tenant) const;

  void insert(TenantId tenant, const PageRank& rank, PageId page, std::size_t blocks);
  void erase(TenantId tenant, const PageRank& rank, PageId page, std::size_t blocks);

  std::optional<PageId> victim() const;

  /// The idle blocks of other tenants, and of this tenant's more urgent work.
  std::size_t blocks_ahead_of(TenantId tenant, int priority) const;

 private:
  using Key = std::tuple<std::int64_t, std::int64_t, int, PageId>;

  struct Share {
    std::ptrdiff_t blocks = 0;
    std::set<Key> idle;
    std::size_t idle_blocks = 0;
    std::map<int, std::size_t> idle_blocks_by_priority;
  };

  static Key key(const PageRank& rank, PageId page) {
    return {-std::int64_t{rank.priority}, rank.score, -rank.depth, page};
  }

  std::vector<Share> shares_;
};

}  // namespace quire
