#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/draft_scheduler.h"
#include "scheduler/encoder_scheduler.h"
#include "scheduler/transfer_scheduler.h"

namespace quire {

struct SchedulerLimits {
  int sequences = 1;        ///< Running at once.
  int prompt_tokens = 1;    ///< In one step, beside a token for each stream. A bidirectional tile may have more.
  int outputs = 1;          ///< Rows of logits in one step. At least `sequences`.
  int steps_in_flight = 1;  ///< 1 or 2.

  /// Some weights have no room beside the processor that multiplies a prompt, so that each step fetches them anew: from
  /// their file, or for a GPU from the host's memory.
  bool streams_weights = false;

  /// With experts: how many tokens give each expert one, on average.
  int sparsity = 1;

  int rows() const { return sequences + prompt_tokens; }
};

/// Decides what each step computes. There are no phases: a sequence has tokens known and tokens computed, and a step
/// spends its budget on the gaps, decodes first. With no prompt to compute, it may try drafts. Integers only, and not
/// thread-safe.
///
/// With two steps in flight, the second is planned ahead: it takes the sequences of the first further, before their
/// tokens are known. That is all or nothing, so that the batch never splits in halves. The first finishes alone if it
/// has drafts or encoder work, if drafts would pay, or if anybody cannot go on or has to be preempted.
///
/// With bidirectional layers no chunk ends inside a tile, though one may start there.
///
/// A sequence that outgrows its `short_end` goes back in line, and all its tokens are computed again in the long scope.
///
/// Every sequence ends, provided that the pool could hold it alone (`KvLayout::pool_blocks_for`). One that runs alone
/// and still lacks room displaces pins.
class Scheduler {
 public:
  Scheduler(KvCache& cache, const SchedulerLimits& limits, Vision vision = {});
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  int running() const { return static_cast<int>(running_.size()); }
  std::uint64_t preemptions() const { return preemptions_; }
  std::uint64_t drafted_tokens() const { return drafted_tokens_; }
  std::uint64_t accepted_tokens() const { return accepted_tokens_; }

  const EncoderScheduler& encoder() const { return encoder_; }
  DraftScheduler& drafts() { return drafts_; }
  TransferScheduler& transfers() { return transfers_; }

  /// What it would take to compute these tokens, once that has been measured.
  std::optional<double> seconds_for(const Sequence& sequence, TokenRange tokens) const;

  void add(Sequence& sequence);

  /// At any time, even with steps in flight. Their rows for it are wasted, and never committed.
  void remove(Sequence& sequence);

  /// A stalled sequence joins no more steps, and is the first to give up its place. It must be running.
  void stall(Sequence& sequence);
  void resume(Sequence& sequence);

  /// Forgets a tenant's cached state. Its running sequences go on, and leave nothing behind.
  void forget(TenantId tenant);

  /// Readies the number of a tenant that has no sequence, and nothing in the cache, for another tenant.
  void retire(TenantId tenant);

  /// Whether some weights have room in memory and are not there yet.
  void set_loading(bool is_loading) { sizer_.set_loading(is_loading); }

  /// The next step, or null if nothing can be done before a commit or another change. Each must reach the device, in
  /// order, since later ones rely on its table edits.
  Plan* schedule();

  /// The oldest step in flight, or null.
  Plan* oldest() { return steps_in_flight_ > 0 ? &ring_[oldest_] : nullptr; }

  /// Records that the oldest step has retired. Its plan stays readable until the next `schedule`. Before then, each of
  /// its sequences whose tokens are all computed must be given its next one, and any that has ended must be removed.
  /// `host_time` is what the host spends on a step, apart from waiting for the device.
  ///
  /// One with drafted rows is given its tokens before the commit: that of its first row, and that of each next row for
  /// as long as the draft was right. Only those rows are committed.
  ///
  /// Without a `timing`, it has no part in sizing later steps.
  void commit(const std::optional<StepTiming>& timing, Duration host_time = {});

  /// Retires the only step in flight, which has failed. Its sequences, and the one that it encoded for, must have been
  /// removed.
  void discard();

 private:
  /// Brings the running sequences up to date, and sorts the ready ones into `streams_` and `prompts_`, each with room
  /// for its least chunk. Gives false if the step in flight must finish first.
  bool prepare();

  /// Whether what the step in flight does allows another to be planned.
  bool can_be_overlapped(const Plan& plan) const;

  /// Starts the sequences that have outgrown their short scope over in the long one. None of them is in flight.
  void restart_outgrown();

  /// Gives false if the step in flight keeps the first in line waiting.
  bool admit();
  bool fits(const Sequence& candidate, std::size_t more_blocks = 0);
  void start_running(Sequence& sequence);

  void make_room();

  /// The same with a step in flight, without preempting. Gives false if anybody lacks room.
  bool make_room_ahead();

  int grow(Sequence& sequence, int count) {
    return cache_.grow(sequence.cached, count, waiting_.eviction_right(sequence));
  }
  bool grow_by_least_chunk(Sequence& sequence) {
    const int least = cache_.least_chunk(sequence.cached);
    return grow(sequence, least) == least;
  }

  /// The most of a sequence's next `count` tokens that see none beyond them. It may be 0.
  int cut_at_tile(const Sequence& sequence, int count) const;

  int rows_for_drafts() const;
  void add_streams(Plan& plan);
  void add_prompts(Plan& plan);
  void add_prompt(Plan& plan, Sequence& sequence, StepSizer::Budget& budget);
  void add_entry(Plan& plan, Sequence& sequence, int count, int lookahead = 0);
  void count_served(const Sequence& sequence, double tokens);

  /// Whether a step that is planned or in flight computes this sequence's next token, for another with the same prefix.
  /// With recurrent layers: whether such another is on its way to a checkpoint that this one can use.
  bool computed_elsewhere(const Sequence& sequence) const;

  /// The running sequence that gives way first, among those that `eligible` accepts.
  template <typename Eligible>
  Sequence* weakest(const Eligible& eligible) const;

  void retire_oldest();

  /// Tells the sizers what a step took.
  void learn(const Plan& plan, const StepTiming& timing, Duration host_time);

  void preempt(Sequence& sequence);
  void put_back(Sequence& sequence);
  void stop_running(Sequence& sequence);
  void enqueue(Sequence& sequence);

  KvCache& cache_;
  SchedulerLimits limits_;
  Vision vision_;  ///< It has no stages for a model that reads only text.
  StepSizer sizer_{cache_.layout(), vision_, limits_.streams_weights, limits_.sparsity};
  DraftSizer draft_sizer_{limits_.streams_weights, cache_.layout().draft.exists()};
  WaitingRoom waiting_;
  std::vector<Sequence*> running_;
  EncoderScheduler encoder_{cache_, vision_, sizer_, running_};
  DraftScheduler drafts_{cache_, draft_sizer_, vision_, running_, limits_.rows()};
  TransferScheduler transfers_{cache_, waiting_, running_};
  std::vector<Sequence*> streams_;
  std::vector<Sequence*> prompts_;
  std::vector<SequenceSlot> free_slots_;
  std::vector<Plan> ring_;
  std::size_t oldest_ = 0;
  std::size_t steps_in_flight_ = 0;
  std::uint64_t arrivals_ = 0;
  std::uint64_t preemptions_ = 0;
  std::uint64_t drafted_tokens_ = 0;
  std::uint64_t accepted_tokens_ = 0;
  double fair_time_ = 0;  ///< The prompt tokens that each pending prompt would have had by now, sharing equally.
};

}  // namespace quire
