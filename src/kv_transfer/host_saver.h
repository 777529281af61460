#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "cache/write_back.h"
#include "kv_transfer/page_copier.h"
#include "kv_transfer/tier_set.h"
#include "kv_transfer/tiers/io_threads.h"

namespace quire {

/// Copies pages straight from the pool into the host tier, on a thread of its own, beside steps. A copy is quicker than
/// the step that made its page, so pages are leased at once, and no other tier can hold them up.
///
/// Its members are for the engine's thread, but for `pending`.
class HostSaver {
 public:
  /// `wake` asks for a call of `poll`, from any thread.
  HostSaver(WriteBack& write_back, const PageCopier& copier, OpenHostTier& tier, std::function<void()> wake)
      : write_back_(write_back), copier_(copier), tier_(tier), wake_(std::move(wake)) {}

  /// Those that the tier has are renewed, and the others copied.
  void add(const tiers::KeyChain& keys, std::span<const StatePart> parts);

  /// Returns the leases of what has been copied, and starts on all that has been added.
  void poll();

  /// Empties the tier of a tenant's pages, including those on their way.
  void forget(const tiers::TenantTag& tenant);

  /// The parts that have yet to be copied, renewed or given up.
  std::size_t pending() const { return pending_; }

 private:
  void start_added();

  WriteBack& write_back_;
  const PageCopier& copier_;
  OpenHostTier& tier_;
  std::function<void()> wake_;

  // Since the last poll.
  std::vector<tiers::Key> keys_;
  std::vector<StatePart> parts_;

  std::deque<std::vector<PageLease>> leases_;  ///< For each batch that may not have been copied.
  std::atomic<std::size_t> copied_batches_ = 0;
  std::atomic<std::size_t> pending_ = 0;

  tiers::IoThreads worker_{1};
};

}  // namespace quire
