#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "engine/job.h"
#include "kv_transfer/fetch.h"
#include "kv_transfer/tier_set.h"
#include "kv_transfer/tiers/workers.h"
#include "scheduler/scheduler.h"

namespace quire {

/// Runs the scheduler's fetches, whose sequences are jobs. For the engine's thread.
class Restorer final : public Fetcher {
 public:
  /// `wake` asks for a call of `tend`, from any thread.
  Restorer(Scheduler& scheduler, const KvLayout& layout, const PageCopier& copier, Outside& outside,
           std::function<void()> wake)
      : scheduler_(scheduler), layout_(layout), copier_(copier), outside_(outside), wake_(std::move(wake)) {}

  bool search(Sequence& sequence) override;
  void restore(Sequence& sequence, Restore restore) override;
  void abandon(Sequence& sequence) override;

  /// Tells the scheduler of the fetches that are done or overdue.
  void tend();
  std::optional<Duration> due() const;

  /// Tells the worker that prefilled a job's prompt, if any did, that it may let go.
  void release_handover(Job& job);

 private:
  struct Open {
    enum class Stage { searching, found, restoring };

    std::shared_ptr<Fetch> fetch;
    Stage stage = Stage::searching;
    std::vector<PageLease> leases;
  };

  /// The peers that may be the one which a job names.
  std::vector<Neighbour*> prefillers_of(const Job& job) const;

  Scheduler& scheduler_;
  const KvLayout& layout_;
  const PageCopier& copier_;
  Outside& outside_;
  std::function<void()> wake_;
  std::map<Sequence*, Open> open_;
  tiers::Workers workers_{8};
  tiers::Workers releaser_{1};
};

}  // namespace quire
