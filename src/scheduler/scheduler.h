#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/sequence.h"
#include "scheduler/step_sizer.h"
#include "scheduler/waiting_room.h"

namespace quire {

struct SchedulerLimits {
  int sequences = 1;      ///< Running at once.
  int prompt_tokens = 1;  ///< In one step, beside a token for each stream.
  int outputs = 1;        ///< Rows of logits in one step. At least `sequences`.
  int steps_in_flight = 1;

  int rows() const { return sequences + prompt_tokens; }
};

/// One step, from a fixed ring.
struct Plan {
  Batch batch;
  std::vector<Sequence*> sequences;  ///< For each entry; null once it has been paused or removed.
  std::vector<PageLease> leases;
  bool has_prompts = false;
  bool in_flight = false;
};

/// Decides what each step computes. There are no phases: a sequence has tokens known and tokens computed, and a step
/// spends its budget on the gaps, decodes first. Integers only, and not thread-safe.
///
/// Every sequence ends, provided that the pool could hold it alone (`KvLayout::pool_blocks_for`).
class Scheduler {
 public:
  Scheduler(KvCache& cache, const SchedulerLimits& limits);

  int running() const { return static_cast<int>(running_.size()); }
  std::uint64_t pauses() const { return pauses_; }

  void add(Sequence& sequence);

  /// At any time, even with a step in flight.
  void remove(Sequence& sequence);

  /// A stalled sequence is not computed, and is the first to give up its place. It must have been in the last commit.
  void stall(Sequence& sequence);
  void resume(Sequence& sequence);

  /// Forgets a tenant's cached state. Its running sequences go on, and leave nothing behind.
  void forget(TenantId tenant);

  /// The next step, or null if nothing can be done before a commit or another change.
  Plan* plan();

  /// Records that a step has retired; steps may retire in any order. The plan stays readable until the next `plan`.
  /// Before then, each of its sequences that has no gap left must be given its next token or be removed.
  void commit(Plan& plan, const StepTiming& timing);

 private:
  void admit();
  bool fits(const Sequence& candidate);
  void start_running(Sequence& sequence);

  /// Has `leader` leave a checkpoint where the tokens of `follower` part from its own. Gives that point.
  TokenIndex expect_fork(Sequence& leader, const Sequence& follower);

  void make_room();
  KvCache::Evict eviction_right(const Sequence& sequence) const;
  int grow(Sequence& sequence, int count) { return cache_.grow(sequence, count, eviction_right(sequence)); }
  void add_prompts(Plan& plan);
  void add_entry(Plan& plan, Sequence& sequence, int count);

  /// Whether a step that is planned or in flight computes this sequence's next token, for another with the same prefix.
  /// With recurrent layers: whether such another is on its way to a checkpoint that this one can use.
  bool computed_elsewhere(const Sequence& sequence) const;

  /// The running sequence that gives way first, among those that `eligible` accepts.
  template <typename Eligible>
  Sequence* weakest(const Eligible& eligible) const;

  void pause(Sequence& sequence);
  void stop_running(Sequence& sequence);
  void enqueue(Sequence& sequence);

  KvCache& cache_;
  SchedulerLimits limits_;
  StepSizer sizer_;
  WaitingRoom waiting_;
  std::vector<Sequence*> running_;
  std::vector<Sequence*> prompts_;
  std::vector<Plan> ring_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t pauses_ = 0;
  double fair_time_ = 0;  ///< The prompt tokens that each pending prompt would have had by now, sharing equally.
};

}  // namespace quire
