#pragma once

#include "cache/draft_cache.h"
#include "cache/feature_cache.h"
#include "cache/pins.h"
#include "cache/state_cache.h"
#include "cache/tier_exchange.h"

namespace quire {

/// Gives sequences their pages, and finds the longest prefix that is cached. It is one mechanism for every kind of
/// group: what a sequence must hold follows from each group's AttentionSpan alone. With recurrent layers, a sequence
/// resumes only at a checkpoint. It owns the pool and all else that uses it. Integers only, and not thread-safe.
///
/// A sequence goes through `attach`, then `grow`, `describe` and `commit` for each step, and then `release`. A step
/// may be described before the one before it is committed. Its tiles must have their names all that while.
class KvCache {
 public:
  struct Match {
    TokenIndex end;               ///< Every group can stand here.
    std::size_t held_blocks = 0;  ///< Of the pages needed there, those that cost nothing because others hold them.
  };

  /// `limits` must be the backend's. Without `reuse`, nothing is shared or kept.
  KvCache(KvLayout layout, const PageTableLayout::Limits& limits, bool reuse, int feature_page_blocks = 0);

  const KvLayout& layout() const { return layout_; }
  const PageTableLayout& table_layout() const { return table_layout_; }
  const PagePool& pool() const { return pool_; }
  PagePool& pool() { return pool_; }
  const PageAllocator& allocator() const { return allocator_; }
  const PrefixIndex& index() const { return index_; }
  const TileNames& tile_names() const { return tile_names_; }
  TileNames& tile_names() { return tile_names_; }
  const StateCache& states() const { return states_; }
  StateCache& states() { return states_; }
  const FeatureCache& features() const { return features_; }
  FeatureCache& features() { return features_; }
  const DraftCache& drafts() const { return drafts_; }
  DraftCache& drafts() { return drafts_; }
  WriteBack& write_back() { return write_back_; }
  TierExchange& exchange() { return exchange_; }
  Offers& offers() { return offers_; }
  Pins& pins() { return pins_; }

  bool reuses() const { return reuse_; }

  /// How many more blocks a sequence needs, to compute the tokens that it has.
  std::size_t missing_blocks(const CachedSequence& sequence) const;

  /// Where a token's keys end in bidirectional layers: after its tile, or else after itself. A step that computes the
  /// token must go that far. It may start anywhere, since a tile's name stands for all of its tokens.
  TokenIndex horizon(const CachedSequence& sequence, TokenIndex token) const;

  /// The fewest tokens that a sequence's next step can compute, and how many more blocks it needs for those.
  int least_chunk(const CachedSequence& sequence) const {
    return horizon(sequence, sequence.scheduled()) - sequence.scheduled();
  }
  std::size_t blocks_for_least_chunk(const CachedSequence& sequence) const;

  /// How far two sequences could share their state, if their tokens were equal.
  TokenIndex shareable_end(const CachedSequence& one, const CachedSequence& other) const;

  /// What `attach` would find.
  Match match(const CachedSequence& sequence, TokenIndex limit);

  /// Gives a sequence the longest cached start of its tokens before `limit`, in place of any pages that it had.
  void attach(CachedSequence& sequence, TokenIndex limit);

  /// Attaches a sequence again if others have since computed some of the tokens that it lacks.
  void catch_up(CachedSequence& sequence, TokenIndex limit);

  /// Makes room for up to `count` more tokens, evicting as needed, and gives how many there is room for.
  int grow(CachedSequence& sequence, int count, Evict evict);

  /// After `grow` for a sequence's last token: the same for up to `count` draft tokens, from spare blocks alone.
  int grow_for_draft(CachedSequence& sequence, int count);

  /// Between the pool's `begin_step` and the next: adds an entry for a sequence's next `count` tokens to a batch, with
  /// its copies, runs and horizons, and the table edits that the device lacks. The caller adds the rows.
  void describe(CachedSequence& sequence, int count, Evict evict, Batch& batch);

  /// Ends a sequence's oldest step. Others can now find the tokens before `end`, and pages that no later token can see
  /// are let go. `end` may lie before draft or lookahead rows, and nothing is kept of those.
  void commit(CachedSequence& sequence, TokenIndex end);

  /// Lets go of all of a sequence's pages. Its state becomes a checkpoint.
  void release(CachedSequence& sequence);

  /// Before `release`: keeps all that is needed to resume where a sequence stands. Gives false if that is not cached.
  bool pin(CachedSequence& sequence);

  /// Takes a sequence out of the index. It keeps its pages, and shares nothing more until it is next attached.
  void unlist(CachedSequence& sequence) { index_.leave(sequence.pages.cursor_); }

  /// Drops all that is cached for a tenant. Its attached sequences must be unlisted first.
  void forget(TenantId tenant);

  /// Whether a tenant has anything that is cached or on offer.
  bool holds_any_of(TenantId tenant) const {
    return pool_.evictable().blocks_of(tenant) > 0 || offers_.has(tenant) || draft_pages_.has(tenant);
  }

 private:
  using Checkpoint = CheckpointIndex::Checkpoint;

  template <typename Visit>
  void for_each_needed_page(int group, TokenIndex at, const Visit& visit) const;

  /// The furthest point of `path_`, up to `limit`, at which all groups have every page that they need.
  TokenIndex paged_point(TokenIndex limit);

  /// For a node of `path_` that lacks a page: puts in its place the whole sibling that agrees with it furthest, if
  /// there is one. Gives the point, up to `limit`, as far as which that serves.
  TokenIndex replace_node(int page, TokenIndex limit);

  /// The furthest checkpoint of `tokens`, whose path is `path_`, at which all groups can stand.
  const Checkpoint* usable_checkpoint(std::span<const TokenId> tokens);
  void resume_from_checkpoint(CachedSequence& sequence, TokenIndex limit);

  /// Ranks afresh the windows that end at an earlier point of `path_`, although the sequence does not need them.
  void renew_windows(const CachedSequence& sequence, TokenIndex point);

  void add_page(SequencePages& pages);
  int grow_pages(CachedSequence& sequence, int count, Evict evict);
  void send_table(CachedSequence& sequence, int group, TokenRange tokens, std::vector<TableEdit>& edits);
  void trim(CachedSequence& sequence, int group);

  KvLayout layout_;
  bool reuse_;
  PointSpacing spacing_;
  PageTableLayout table_layout_;
  PagePool pool_;
  TileNames tile_names_;
  PrefixIndex index_{pool_, tile_names_, static_cast<int>(layout_.groups.size()), layout_.branch_page()};
  CheckpointIndex checkpoints_{pool_, tile_names_, index_};
  FeatureIndex feature_index_{pool_};
  Offers offers_{pool_};
  Pins pins_{layout_, pool_, index_, checkpoints_};
  DraftPages draft_pages_{pool_};
  PageAllocator allocator_{layout_, pool_, {index_, checkpoints_, feature_index_, offers_, draft_pages_}};
  DraftCache drafts_{layout_, table_layout_, pool_, allocator_, draft_pages_};
  WriteBack write_back_{layout_, pool_, index_, checkpoints_};
  StateCache states_{pool_, allocator_, checkpoints_, write_back_};
  FeatureCache features_{layout_, pool_, allocator_, feature_index_};
  TierExchange exchange_{layout_, pool_, allocator_, index_, states_, offers_};

  // What the last `match` found.
  PrefixIndex::Path path_;
  int keep_ = 0;
  const Checkpoint* checkpoint_ = nullptr;
};

}  // namespace quire
