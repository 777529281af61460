#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/draft_sizer.h"
#include "scheduler/encoder_workspace.h"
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
  Sequence* encoding = nullptr;  ///< The one whose turn the piece took, until it is paused or removed.
  int drafted = 0;               ///< Rows that are guesses.
  bool uses_slot = false;
  bool has_prompts = false;  ///< Among its rows.
  bool in_flight = false;
};

/// Brings sequences' state from beyond the process. The scheduler calls it, and it must not call back before it
/// returns.
class Fetcher {
 public:
  virtual ~Fetcher() = default;

  /// Starts to look for what a sequence has not computed, and later calls `Scheduler::found`. Gives false if there is
  /// nowhere to look.
  virtual bool search(Sequence& sequence) = 0;

  /// Starts to fill the pages, and later calls `Scheduler::restored`.
  virtual void restore(Sequence& sequence, Restore restore) = 0;

  /// The fetch is over, and its result is not wanted. Pages may still be written for as long as their leases live.
  virtual void abandon(Sequence& sequence) = 0;
};

/// Decides what each step computes. There are no phases: a sequence has tokens known and tokens computed, and a step
/// spends its budget on the gaps, decodes first. With no prompt to compute, it may try drafts. Integers only, and not
/// thread-safe.
///
/// A token of a view needs features, from the pool or the encoder's slot. A sequence that has reached one without them
/// spends its turns on the encoder.
///
/// Every sequence ends, provided that the pool could hold it alone (`KvLayout::pool_blocks_for`).
class Scheduler {
 public:
  Scheduler(KvCache& cache, const SchedulerLimits& limits, Vision vision = {});
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  int running() const { return static_cast<int>(running_.size()); }
  std::uint64_t pauses() const { return pauses_; }
  std::uint64_t encoded_views() const { return encoded_views_; }
  std::uint64_t drafted_tokens() const { return drafted_tokens_; }
  std::uint64_t accepted_tokens() const { return accepted_tokens_; }

  /// Each sequence that starts to run then asks it first. It must outlive them.
  void set_fetcher(Fetcher& fetcher) { fetcher_ = &fetcher; }

  /// Ends a search: the sequence can be restored up to `end`.
  void found(Sequence& sequence, TokenIndex end);

  /// Ends a restore, as `KvCache::end_restore` says.
  void restored(Sequence& sequence, TokenIndex filled);

  /// What it would take to compute these tokens, once that has been measured.
  std::optional<double> seconds_for(const Sequence& sequence, TokenRange tokens) const;

  void add(Sequence& sequence);

  /// At any time, even with a step in flight.
  void remove(Sequence& sequence);

  /// A stalled sequence is not computed, and is the first to give up its place. It must have been in the last commit.
  void stall(Sequence& sequence);
  void resume(Sequence& sequence);

  /// Forgets a tenant's cached state. Its running sequences go on, and leave nothing behind.
  void forget(TenantId tenant);

  /// Readies the number of a tenant that has no sequence, and nothing in the cache, for another tenant.
  void retire(TenantId tenant);

  /// The next step, or null if nothing can be done before a commit or another change.
  Plan* plan();

  /// Records that a step has retired; steps may retire in any order. The plan stays readable until the next `plan`.
  /// Before then, each of its sequences that has no gap left must be given its next token or be removed.
  ///
  /// One with drafted rows is given its tokens before the commit: that of its first row, and that of each next row for
  /// as long as the draft was right. Only those rows are committed.
  void commit(Plan& plan, const StepTiming& timing);

 private:
  void admit();
  bool fits(const Sequence& candidate);
  void start_running(Sequence& sequence);

  /// Has `leader` leave a checkpoint where the tokens of `follower` part from its own. Gives that point.
  TokenIndex expect_fork(Sequence& leader, const Sequence& follower);

  /// Whether a step could compute a running sequence.
  static bool is_ready(const Sequence& sequence);

  void start_restores();
  void start_restore(Sequence& sequence);

  /// Whether a restore that has begun brings some of what this sequence lacks.
  bool restored_elsewhere(const Sequence& sequence) const;
  void abandon_fetch(Sequence& sequence);

  /// Where a sequence must stop for its offer to be made, or else its end.
  static TokenIndex next_stop(const Sequence& sequence);
  void make_offers();

  void make_room();
  KvCache::Evict eviction_right(const Sequence& sequence) const;
  int grow(Sequence& sequence, int count) { return cache_.grow(sequence, count, eviction_right(sequence)); }
  void add_streams(Plan& plan);
  void add_prompts(Plan& plan);
  void add_prompt(Plan& plan, Sequence& sequence, StepSizer::Budget& budget);
  void add_entry(Plan& plan, Sequence& sequence, int count);
  void count_served(const Sequence& sequence, double tokens);

  /// Whether a step that is planned or in flight computes this sequence's next token, for another with the same prefix.
  /// With recurrent layers: whether such another is on its way to a checkpoint that this one can use.
  bool computed_elsewhere(const Sequence& sequence) const;

  /// The running sequence that gives way first, among those that `eligible` accepts.
  template <typename Eligible>
  Sequence* weakest(const Eligible& eligible) const;

  void pause(Sequence& sequence);
  void stop_running(Sequence& sequence);
  void enqueue(Sequence& sequence);

  void place_views(Sequence& sequence);
  Place place_of(const Sequence& sequence, TokenIndex index) const;

  /// What a sequence has to compute, in prompt tokens. A patch that has to be encoded counts as one.
  double work_from(const Sequence& sequence, TokenIndex start) const;

  bool slot_holds(const Sequence& sequence, const ViewSpan& view) const;
  bool slot_is_in_flight(const Plan& besides) const;

  /// A sequence that stands in the slot's view and keeps it from being replaced, or null.
  Sequence* slot_holder() const;

  /// The slot's holder, if this sequence cannot go on until the slot is free. Otherwise null.
  Sequence* blocker_of(const Sequence& sequence) const;

  /// Claims the slot too, unless it has a holder.
  void use_slot(Plan& plan, const Sequence& sequence, const ViewSpan& view);

  /// Adds a piece, if a sequence's next token needs the encoder and can have it.
  void add_piece(Plan& plan, Sequence& sequence, StepSizer::Budget& budget);
  void commit_piece(Plan& plan);

  /// How many of a sequence's next `count` tokens have the features that they need. Leases those in the pool.
  int secure_features(Plan& plan, const Sequence& sequence, int count);

  /// For the batch's last entry.
  void add_features(Plan& plan, const Sequence& sequence);

  KvCache& cache_;
  Fetcher* fetcher_ = nullptr;
  SchedulerLimits limits_;
  Vision vision_;  ///< It has no stages for a model that reads only text.
  EncoderSlot slot_;
  StepSizer sizer_;
  DraftSizer draft_sizer_;
  WaitingRoom waiting_;
  std::vector<Sequence*> running_;
  std::vector<Sequence*> streams_;
  std::vector<Sequence*> prompts_;
  std::vector<Plan> ring_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t pauses_ = 0;
  std::uint64_t encoded_views_ = 0;
  std::uint64_t drafted_tokens_ = 0;
  std::uint64_t accepted_tokens_ = 0;
  double fair_time_ = 0;  ///< The prompt tokens that each pending prompt would have had by now, sharing equally.
};

}  // namespace quire
