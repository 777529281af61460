#pragma once

#include "cache/page_allocator.h"
#include "cache/write_back.h"
#include "spec/step.h"

namespace quire {

/// The state of recurrent layers: each sequence's live state, and the checkpoints that it leaves for others to resume
/// from. For a model without such layers, it does nothing.
class StateCache {
 public:
  using Checkpoint = CheckpointIndex::Checkpoint;

  StateCache(PagePool& pool, PageAllocator& allocator, CheckpointIndex& index, WriteBack& write_back)
      : pool_(pool), allocator_(allocator), index_(index), write_back_(write_back) {}

  std::size_t checkpoints() const { return index_.size(); }

  /// Those of one state.
  std::size_t blocks() const { return pool_.blocks_per_page(pool_.state_group()); }
  std::size_t missing_blocks(const CachedSequence& sequence) const { return sequence.state.live_ ? 0 : blocks(); }

  /// Starts a sequence from a checkpoint. `reuse` says how that counts towards keeping it.
  enum class Reuse { own, repeat, branch };
  void resume(CachedSequence& sequence, const Checkpoint& checkpoint, Reuse reuse);

  /// Gives a sequence a state to write, if it can. With no room for both, it takes over the checkpoint it stands at.
  bool reserve(CachedSequence& sequence, Evict evict);

  /// Whether work in flight keeps a sequence from taking over that checkpoint.
  bool waits_for_lease(const CachedSequence& sequence) const;

  /// A state cannot be wound back, so the next step keeps the one before each draft token. There must be room.
  void reserve_snapshot(CachedSequence& sequence, TokenIndex draft_token);

  /// Gives a sequence that is in flight the second state that its next step needs, if there are spare blocks.
  bool reserve_second(CachedSequence& sequence);

  /// It gives these up once it has no step in flight.
  std::size_t second_blocks(const CachedSequence& sequence) const { return sequence.state.second_ ? blocks() : 0; }

  /// Adds the runs of a batch's last entry. One ends at each checkpoint that there is room for.
  void describe(CachedSequence& sequence, Evict evict, Batch& batch);

  /// Once a step or a restore has brought a sequence to where it stands.
  void commit(CachedSequence& sequence);

  /// Whether a sequence that stopped now would leave no checkpoint, although it would after its next commit.
  bool is_being_written(const CachedSequence& sequence) const {
    return blocks() > 0 && sequence.is_listed() && sequence.is_in_flight() && !sequence.state.is_current_;
  }

  /// Leaves a checkpoint where a sequence stands, unless its state is being written.
  void checkpoint(CachedSequence& sequence);

  /// The state where a sequence stands, which nothing will write again.
  PageId freeze(CachedSequence& sequence);

  /// Gives a sequence a state that a tier is to fill. There must be room.
  PageId begin_restore(CachedSequence& sequence);

  /// Lets go of a sequence's states, and leaves no checkpoint.
  static void discard(CachedSequence& sequence);

  /// The blocks of the likely checkpoints that a sequence has left since the last call.
  static std::size_t take_new_blocks(CachedSequence& sequence) {
    return std::exchange(sequence.state.checkpoint_blocks_, 0);
  }

  /// Ranks the checkpoints on the way of a sequence that stops, and discards its states.
  void release(CachedSequence& sequence, bool one_off);

 private:
  bool add_checkpoint(CachedSequence& sequence, TokenIndex end, PageId state);
  void rank(const CachedSequence& sequence, const Checkpoint& checkpoint, int hits, Penalty penalty = Penalty::none);

  PagePool& pool_;
  PageAllocator& allocator_;
  CheckpointIndex& index_;
  WriteBack& write_back_;
};

}  // namespace quire
