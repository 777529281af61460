#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "kv_transfer/connector.h"
#include "kv_transfer/fetch.h"
#include "kv_transfer/tier_set.h"
#include "kv_transfer/tiers/io_threads.h"

namespace quire {

using SequenceTransfers = std::unordered_map<SequenceId, SequenceTransfer>;

/// Runs the scheduler's fetches. For the engine's thread.
class Restorer final : public Fetcher {
 public:
  /// `wake` asks for a call of `poll`, from any thread.
  Restorer(const KvConnector::Parts& parts, SequenceTransfers& sequences, const PageCopier& copier, TierSet& tier_set,
           std::function<void()> wake)
      : scheduler_(parts.scheduler),
        layout_(parts.cache.layout()),
        sequences_(sequences),
        copier_(copier),
        tier_set_(tier_set),
        wake_(std::move(wake)) {}

  bool search(Sequence& sequence) override;
  void restore(Sequence& sequence, Restore restore) override;
  void abandon(Sequence& sequence) override;

  /// Tells the scheduler of the fetches that are done or overdue.
  void poll();
  std::optional<Duration> due() const;

  /// Tells the worker that prefilled a sequence's prompt, if any did, that it may let go.
  void release_handover(const CachedSequence& sequence);

 private:
  struct Open {
    enum class Stage { searching, found, restoring };

    std::shared_ptr<Fetch> fetch;
    Stage stage = Stage::searching;
    std::vector<PageLease> leases;
  };

  /// The peers that may be the one which a request names.
  std::vector<OpenPeer*> prefillers_of(const SequenceTransfer& transfer) const;

  /// The places that can be asked for a sequence, the best first.
  std::vector<Fetch::Origin> origins_for(const CachedSequence& sequence, const SequenceTransfer& transfer) const;

  Scheduler& scheduler_;
  const KvLayout& layout_;
  SequenceTransfers& sequences_;
  const PageCopier& copier_;
  TierSet& tier_set_;
  std::function<void()> wake_;
  std::map<Sequence*, Open> open_;
  tiers::IoThreads workers_{8};
  tiers::IoThreads releaser_{1};
};

}  // namespace quire
