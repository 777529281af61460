#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cache/eviction_queue.h"
#include "cache/prefix_index.h"
#include "engine/stats.h"

namespace quire {

/// The numbers by which the cache and the scheduler know tenants, and their tallies. Tenants that hold nothing are
/// freed in batches, and their numbers used again. For the engine's thread, unless a member says otherwise.
class Tenants {
 public:
  struct EndedRequest {
    SequenceId id = 0;
    std::string label;
  };

  /// Adds the tenant if it is new.
  TenantId id_of(const std::string& name);

  TokenTally& tally(TenantId tenant) { return records_[tenant.value()].tally; }

  /// A tenant's latest, the oldest first.
  const std::deque<EndedRequest>& ended(TenantId tenant) const { return records_[tenant.value()].ended; }
  void note_ended(TenantId tenant, EndedRequest request);
  void forget_ended(TenantId tenant) { records_[tenant.value()].ended.clear(); }

  /// Whether they have doubled since the last sweep, which keeps its cost constant for each new tenant.
  bool is_due_for_sweep() const;

  /// Frees each tenant that is not enrolled, and that `release` lets go of.
  void sweep(const std::function<bool(TenantId)>& release);

  /// These two are for any thread. The unnamed tenant is always enrolled.
  void enroll(const std::string& name);
  std::vector<std::string> enrolled() const;

 private:
  struct Record {
    TokenTally tally;
    std::deque<EndedRequest> ended;
  };

  std::map<std::string, TenantId> ids_;
  std::vector<Record> records_;  ///< By id.
  std::set<TenantId> spare_ids_;
  std::size_t kept_by_last_sweep_ = 0;

  mutable std::mutex mutex_;
  std::set<std::string> enrolled_{""};
};

}  // namespace quire
