#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "kv_transfer/connector.h"
#include "kv_transfer/page_copier.h"

namespace quire {

/// The state of prompts that this worker has prefilled for others.
///
/// A handover is leased while a pull is likely or going on, so that pulls need not wait for the engine's steps. After
/// that it is only on offer, and can be evicted, until it is wanted again or expires.
class Handovers {
 public:
  /// `wake` asks for a call of `poll`, from any thread.
  Handovers(Offers& offers, const PageCopier& copier, Duration lifetime, std::function<void()> wake)
      : offers_(offers), copier_(copier), lifetime_(lifetime), wake_(std::move(wake)) {}

  // For the engine's thread.

  /// Takes over a finished sequence's offer.
  void add(const CachedSequence& sequence, const SequenceTransfer& transfer, OfferId offer);

  void poll();
  std::optional<Duration> due() const { return due_; }
  void forget(TenantId tenant);

  // For any other. `keys` has a name on each line. Each gives nothing if there is no such handover.

  /// A digit for each key: 1 if the handover has it.
  std::optional<std::string> find(std::string_view name, std::string_view keys);

  /// The records, one after another. Throws Error(bad_request) for a key that it lacks, or for too many.
  std::optional<std::string> read(std::string_view name, std::string_view keys);

  bool release(std::string_view name);
  std::size_t size() const;

 private:
  struct Item {
    tiers::Key key;
    PageLocation location;
  };

  struct Handover {
    std::string name;
    OfferId offer = 0;
    TenantId tenant;
    std::map<std::string, Item, std::less<>> items;
    std::vector<PageLease> leases;
    Duration expires{};
    Duration wanted_until{};
    int readers = 0;
    bool is_over = false;
  };

  /// Also has it leased. The caller holds the lock.
  Handover* want(std::string_view name);
  std::optional<std::string> copy_out(const Handover& handover, std::string_view keys) const;

  Offers& offers_;
  const PageCopier& copier_;
  Duration lifetime_;
  std::function<void()> wake_;
  std::optional<Duration> due_;

  mutable std::mutex mutex_;
  std::condition_variable polled_;
  std::list<Handover> handovers_;  ///< The oldest first.
};

}  // namespace quire
