#pragma once

#include "scheduler/waiting_room.h"

namespace quire {

/// Brings sequences' state from beyond the process. It must not call back before it returns.
class Fetcher {
 public:
  virtual ~Fetcher() = default;

  /// Starts to look for what a sequence has not computed, and later calls `TransferScheduler::found`. Gives false if
  /// there is nowhere to look.
  virtual bool search(Sequence& sequence) = 0;

  /// Starts to fill the pages, and later calls `TransferScheduler::restored`.
  virtual void restore(Sequence& sequence, Restore restore) = 0;

  /// The fetch is over, and its result is not wanted. Pages may still be written for as long as their leases live.
  virtual void abandon(Sequence& sequence) = 0;
};

/// Decides when running sequences are restored from a tier, and when their state is offered to another worker.
class TransferScheduler {
 public:
  TransferScheduler(KvCache& cache, const WaitingRoom& waiting, const std::vector<Sequence*>& running)
      : cache_(cache), waiting_(waiting), running_(running) {}

  /// Each sequence that starts to run then asks it first. It must outlive them.
  void set_fetcher(Fetcher& fetcher) { fetcher_ = &fetcher; }

  /// Ends a search: the sequence can be restored up to `end`.
  static void found(Sequence& sequence, TokenIndex end);

  /// Ends a restore, as `TierExchange::end_restore` says.
  void restored(Sequence& sequence, TokenIndex filled);

  /// For a sequence that starts to run, and one that stops.
  void start(Sequence& sequence);
  void stop(Sequence& sequence);

  /// Before a step: starts the restores and makes the offers that are due. Gives false if a restore waits for room.
  bool schedule();

  /// Where a sequence must stop for its offer to be made, or else its end.
  static TokenIndex next_stop(const Sequence& sequence);

 private:
  using Stage = FetchProgress::Stage;

  bool waits_for_room(const Sequence& sequence) const;
  void start_restore(Sequence& sequence);

  /// Whether a restore that has begun brings some of what this sequence lacks.
  bool restored_elsewhere(const Sequence& sequence) const;
  void abandon(Sequence& sequence);

  KvCache& cache_;
  const WaitingRoom& waiting_;
  const std::vector<Sequence*>& running_;
  Fetcher* fetcher_ = nullptr;
};

}  // namespace quire
