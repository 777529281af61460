#pragma once

#include "cache/cached_sequence.h"
#include "cache/checkpoint_index.h"
#include "cache/feature_index.h"
#include "cache/offers.h"
#include "cache/ranking.h"

namespace quire {

/// Whether a sequence may evict any idle page, or must spare those of other tenants and of more urgent work. Those are
/// spared up to half the pool.
enum class Evict { anything, sparingly };

/// Hands out the pool's pages, and evicts to make room: a draft's pages beyond their share, cached pages by their rank,
/// the rest of the draft's, and then offers.
class PageAllocator {
 public:
  /// All that keeps idle pages in the pool.
  struct Owners {
    PrefixIndex& index;
    CheckpointIndex& checkpoints;
    FeatureIndex& features;
    Offers& offers;
    DraftPages& drafts;
  };

  PageAllocator(const KvLayout& layout, PagePool& pool, const Owners& owners)
      : layout_(layout), pool_(pool), owners_(owners), ranking_(pool.size()) {}

  std::uint64_t evicted_blocks() const { return evicted_blocks_; }
  Ranking& ranking() { return ranking_; }

  /// Blocks that are free, or that this sequence may evict.
  std::size_t available_blocks(const CachedSequence& sequence, Evict evict) const;

  /// Those for work that it can do without: the free ones, or a small part of the pool.
  std::size_t spare_blocks(const CachedSequence& sequence) const;

  /// The blocks must be available.
  PageHold allocate(int group);

  /// Likewise, but gives nothing rather than evict what would outlast a new page with this penalty.
  std::optional<PageHold> allocate_if_worth_it(int group, int priority, Penalty penalty);

  /// From free blocks, from what is cached while the draft is within its share, or else from the draft's own oldest
  /// pages. Empty if none of those has room.
  DraftPages::Ref allocate_for_draft(const CachedSequence& sequence, int group);

  /// Takes a state that one sequence holds out of the cache and off offer. Fails if anything else still claims it.
  bool take_over(PageId state);

  /// Ranks a page of keys and values that a sequence is about to let go.
  void rank(const CachedSequence& sequence, PageId page, Penalty penalty = Penalty::none);

  /// For a new checkpoint, or a point's windows. One that was not planned is where its sequence stopped, and so is
  /// likely to be used.
  Penalty penalty_at(const CachedSequence& sequence, TokenIndex point) const;

  /// Keeps the prefix index's nodes that no attached sequence needs within their limit.
  void bound_index();

 private:
  /// The blocks that a draft keeps although the model's cached pages must go for them.
  std::size_t draft_share() const;
  std::size_t draft_surplus() const {
    return owners_.drafts.blocks() - std::min(owners_.drafts.blocks(), draft_share());
  }

  void evict(PageId page);

  const KvLayout& layout_;
  PagePool& pool_;
  Owners owners_;
  Ranking ranking_;
  std::uint64_t evicted_blocks_ = 0;
};

}  // namespace quire
