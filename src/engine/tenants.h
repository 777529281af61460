#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cache/eviction_queue.h"
#include "engine/stats.h"

namespace quire {

/// The numbers by which the cache and the scheduler know tenants, and their tallies. Tenants that hold nothing are
/// freed in batches, and their numbers used again. For the engine's thread, unless a member says otherwise.
class Tenants {
 public:
  /// Adds the tenant if it is new.
  TenantId id_of(const std::string& name);

  TokenTally& tally(TenantId tenant) { return tallies_[tenant.value()]; }

  /// Whether they have doubled since the last sweep, which keeps its cost constant for each new tenant.
  bool is_due_for_sweep() const;

  /// Frees each tenant that is not enrolled, and that `release` lets go of.
  void sweep(const std::function<bool(TenantId)>& release);

  /// These two are for any thread. The unnamed tenant is always enrolled.
  void enroll(const std::string& name);
  std::vector<std::string> enrolled() const;

 private:
  std::map<std::string, TenantId> ids_;
  std::vector<TokenTally> tallies_;  ///< By id.
  std::set<TenantId> spare_ids_;
  std::size_t kept_by_last_sweep_ = 0;

  mutable std::mutex mutex_;
  std::set<std::string> enrolled_{""};
};

}  // namespace quire
