#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kv_transfer/tiers/deletion_journal.h"
#include "kv_transfer/tiers/health.h"
#include "kv_transfer/tiers/io_threads.h"
#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {

/// Sees one tier's deletions through, on a thread of its own. Each is entered in the journals, and then tried
/// again and again until it is complete, by this process or the next. Any thread may use it.
class Deleter {
 public:
  /// Takes up what the journals hold, and waits a little for the first try at that.
  Deleter(Tier& tier, Health& health, std::vector<DeletionJournal> journals);

  /// Makes a last try at what is pending.
  ~Deleter();

  /// Waits for the journals, but not for the tier.
  void start(const Deletion& deletion);

  /// Waits for the first try since a tenant's last `start`, until `deadline` on the system's clock. Gives whether its
  /// deletion is complete.
  bool await(const std::string& tenant, Duration deadline);

  /// While it is, none of the tenant's records may be used. Never waits.
  bool is_pending(const TenantTag& tenant) const;

 private:
  struct Pending {
    std::shared_ptr<const Deletion> deletion;
    bool has_failed = false;
  };

  void work();

  /// Gives whether the tier did it.
  bool attempt(const std::shared_ptr<const Deletion>& deletion);

  Tier& tier_;
  Health& health_;

  /// Keeps the journals in step with `pending_`. It is taken before `mutex_`, which is never held over a disk's work.
  std::mutex journal_mutex_;
  const std::vector<DeletionJournal> journals_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Pending> pending_;  ///< By tenant.
  bool is_stopping_ = false;
  bool has_stopped_ = false;

  IoThreads worker_{1};
};

}  // namespace quire::tiers
