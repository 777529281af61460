#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cache/checkpoint_index.h"
#include "cache/feature_index.h"
#include "cache/offers.h"
#include "cache/page_pool.h"
#include "cache/prefix_index.h"
#include "cache/ranking.h"
#include "cache/resume_points.h"
#include "spec/step.h"

namespace quire {

/// A sequence as the cache knows it: whose it is, its tokens, and the pages of those that have been computed.
class CachedSequence {
 public:
  CacheScope scope;
  int priority = 0;  ///< Lower is more urgent.
  int prompt_length = 0;
  std::vector<TokenId> tokens;  ///< Only ever appended to.
  ChatOffsets chat;
  std::vector<ViewSpan> views;  ///< In order, within the prompt. The cache writes their names over their tokens.

  /// The views that have a token in a range.
  std::span<const ViewSpan> views_in(TokenRange range) const;

  FeatureKey key_of(const ViewSpan& view) const { return {scope, view.digest}; }

  TokenIndex end() const { return TokenIndex(static_cast<int>(tokens.size())); }

  /// The state of all tokens before this one is in its pages.
  TokenIndex computed() const { return computed_; }

  /// Prompt tokens that the cache supplied before the sequence had computed them.
  int reused_tokens() const { return reused_; }

  /// Adds its pages and its state.
  void list_pages(std::vector<PageId>& pages) const;

 private:
  friend class KvCache;

  struct Table {
    PageSpan span;
    std::vector<PageHold> pages;

    PageId at(int page) const { return pages[span.place_of(page)].page(); }
  };

  struct SavedState {
    TokenIndex end;
    PageHold state;
  };

  std::vector<Table> tables_;  ///< [groups]
  int pages_ = 0;              ///< Every table ends before this page.
  TokenIndex computed_;
  bool borrows_last_page_ = false;      ///< It is somebody else's, and must be copied before it is written to.
  std::vector<PageHold> copy_sources_;  ///< [groups], from `grow` until the copy joins a batch.
  PrefixIndex::Cursor cursor_;

  /// The recurrent state at `computed_` is zeros at the start, else the borrowed checkpoint, else the live state.
  std::optional<PageHold> borrowed_state_;
  std::optional<PageHold> live_state_;  ///< Its own, which steps write.
  bool state_in_step_ = false;          ///< From `describe` until `commit`, the live state stands at no known token.
  std::vector<SavedState>
      saved_states_;                   ///< Those that the step leaves on its way: checkpoints, or one for each guess.
  std::size_t checkpoint_blocks_ = 0;  ///< Left at likely points since it was attached.

  ResumePoints points_;
  TokenIndex resumed_at_;  ///< The furthest checkpoint that the cache supplied.
  TokenIndex furthest_;    ///< The most that `computed_` has ever been.
  TokenIndex fork_;        ///< Where its tokens part from those known before.
  int reused_ = 0;
};

/// Pages that a sequence has been given to fill from outside: page by page, and then the state.
struct Restore {
  std::vector<StatePart> parts;
  std::vector<PageLease> leases;
};

/// The pool and the prefix index, as one mechanism for every kind of group: what a sequence must hold follows from each
/// group's Reach alone. With recurrent layers it holds a state too, and resumes only at a checkpoint. Integers only,
/// and not thread-safe.
///
/// A sequence goes through `attach`, then `grow`, `describe` and `commit` for each step, and then `release`. One with
/// views does all that between `name_views` and `release_names`. Their features are only ever cached, never held.
class KvCache {
 public:
  struct Match {
    TokenIndex end;               ///< Every group can stand here.
    std::size_t held_blocks = 0;  ///< Of the pages needed there, those that cost nothing because others hold them.
  };

  /// Without `reuse`, nothing is shared or kept.
  KvCache(KvLayout layout, std::size_t blocks, bool reuse, int feature_page_blocks = 0);

  const KvLayout& layout() const { return layout_; }
  const PagePool& pool() const { return pool_; }
  void set_probe(PoolProbe probe) { pool_.set_probe(std::move(probe)); }
  bool reuses() const { return reuse_; }
  std::size_t index_nodes() const { return index_.size(); }
  std::size_t checkpoints() const { return checkpoints_.size(); }
  std::size_t named_views() const { return names_.size(); }
  std::size_t cached_views() const { return features_.size(); }
  std::uint64_t evicted_blocks() const { return evicted_blocks_; }

  /// Whether a sequence may evict any idle page, or must spare those of other tenants and of more urgent work. Those
  /// are spared up to half the pool.
  enum class Evict { anything, sparingly };

  /// Blocks that are free, or that this sequence may evict.
  std::size_t available_blocks(const CachedSequence& sequence, Evict evict) const;

  /// How many more blocks a sequence needs, to compute the tokens that it has.
  std::size_t missing_blocks(const CachedSequence& sequence) const;

  /// How many it needs to compute one more.
  std::size_t blocks_for_next_token(const CachedSequence& sequence) const;

  /// What `attach` would find.
  Match match(const CachedSequence& sequence, TokenIndex limit);

  /// Gives a sequence the longest cached start of its tokens before `limit`, in place of any pages that it had.
  void attach(CachedSequence& sequence, TokenIndex limit);

  /// Attaches a sequence again if others have since computed some of the tokens that it lacks.
  void catch_up(CachedSequence& sequence, TokenIndex limit);

  /// Makes room for up to `count` more tokens, evicting as needed, and gives how many there is room for.
  int grow(CachedSequence& sequence, int count, Evict evict);

  /// After `grow` for a sequence's last token: makes room for up to `count` guesses beyond it, and gives how many there
  /// is room for. Guesses evict nothing unless they take only a small part of the pool.
  int grow_for_draft(CachedSequence& sequence, int count);

  /// Adds an entry for a sequence's next `count` tokens to a batch, with its page tables, pending copies and runs, and
  /// leases every page and state that they name. A run ends at each checkpoint that there is room for. The caller adds
  /// the rows.
  void describe(CachedSequence& sequence, int count, Evict evict, Batch& batch, std::vector<PageLease>& leases);

  /// Records that the tokens before `end` are computed: others can now find them, and pages that no later token can see
  /// are let go. `end` may lie before guesses that the step computed, and nothing is kept of those.
  void commit(CachedSequence& sequence, TokenIndex end);

  /// Where a sequence will next leave a checkpoint, if there is room.
  static TokenIndex next_checkpoint(const CachedSequence& sequence, TokenIndex after);

  /// Leaves a checkpoint where a sequence stands, unless a step is changing its state.
  void checkpoint(CachedSequence& sequence);

  /// Has an attached sequence leave a checkpoint at or just before a point that it has yet to reach.
  void expect_fork(CachedSequence& sequence, TokenIndex point);

  /// Lets go of all of a sequence's pages. Its state becomes a checkpoint.
  void release(CachedSequence& sequence);

  /// Takes a sequence out of the index. It keeps its pages, and shares nothing more until it is next attached.
  void unlist(CachedSequence& sequence) { index_.leave(sequence.cursor_); }

  /// Whether what a sequence computes is kept for others.
  static bool is_listed(const CachedSequence& sequence) { return sequence.cursor_.parent != nullptr; }

  /// Empties a tenant's part of the index. Its attached sequences must be unlisted first.
  void forget(TenantId tenant);

  /// Whether a tenant has anything that is cached or on offer.
  bool holds_any_of(TenantId tenant) const { return pool_.evictable().blocks_of(tenant) > 0 || offers_.has(tenant); }

  void name_views(CachedSequence& sequence);
  void release_names(CachedSequence& sequence);

  bool has_features(const FeatureKey& key) const { return features_.has(key); }

  /// Leases a view's features if they are cached, and says whether they are.
  bool lease_features(const FeatureKey& key, std::vector<PageLease>& leases);

  /// Adds the runs that read leased features into `rows`, whose `first` counts from the view's start.
  void describe_features(const FeatureKey& key, FeatureRun rows, Batch& batch);

  struct SaveTerms {
    double cost = 1;                  ///< The time to encode one of the view's tokens, in prompt tokens.
    std::size_t promised_blocks = 0;  ///< To running sequences, which come first.
  };

  /// Has a batch save the view that its piece finishes, if there is room. Others find it after `commit_features`.
  void save_features(const CachedSequence& sequence, const ViewSpan& view, const SaveTerms& terms, Batch& batch,
                     std::vector<PageLease>& leases);
  void commit_features(const FeatureKey& key);

  /// Notes that a sequence did not have to encode a view. `cost` is as in SaveTerms.
  void count_reuse(const CachedSequence& sequence, const ViewSpan& view, double cost);

  /// What is worth keeping beyond this process: `fresh` parts have just been computed, and the others only used.
  using Keeper = std::function<void(CachedSequence& sequence, std::span<const StatePart> parts, bool fresh)>;

  /// The keeper is called from within `commit` and `keep`, and must not call the cache.
  void set_keeper(Keeper keeper) { keeper_ = std::move(keeper); }

  /// Before a sequence's last `release`: tells the keeper of its unfinished page, and of all that its points need.
  void keep(CachedSequence& sequence);

  /// Nothing if the page has left the cache since the keeper was told of it.
  std::optional<PageLease> lease(PageRef page);

  /// For a sequence that has computed nothing since it was attached: gives it all that it needs at `end`, from the
  /// cache where that has it and otherwise as pages to be filled. Gives nothing if there is no room. Until
  /// `end_restore`, and after any failure, the sequence can only be attached or released.
  std::optional<Restore> begin_restore(CachedSequence& sequence, TokenIndex end, Evict evict);

  /// The parts before `filled` have been, and nothing writes to the others any more. Gives whether that is a gain.
  bool end_restore(CachedSequence& sequence, TokenIndex end, TokenIndex filled);

  /// Puts on offer all that another sequence would need to stand where this one does, which must not have grown since
  /// its last commit.
  OfferId offer(CachedSequence& sequence);
  Offers& offers() { return offers_; }

  /// Whether work in flight keeps a sequence from taking over the checkpoint that it stands at.
  bool waits_for_lease(const CachedSequence& sequence) const;

 private:
  using Checkpoint = CheckpointIndex::Checkpoint;

  /// The furthest point of `path_`, up to `limit`, at which all groups have every page that they need.
  TokenIndex paged_point(TokenIndex limit);

  /// For a node of `path_` that lacks a page: puts in its place the whole sibling that agrees with it furthest, if
  /// there is one. Gives the point, up to `limit`, as far as which that serves.
  TokenIndex replace_node(int page, TokenIndex limit);

  /// Ranks afresh the windows that end at an earlier point of `path_`, although the sequence does not need them.
  void renew_windows(const CachedSequence& sequence, TokenIndex point);

  template <typename Visit>
  void for_each_needed_page(int group, TokenIndex at, const Visit& visit) const;

  void evict_page(PageId page);
  bool evict_one();
  PageHold allocate(int group);

  /// Keeps the nodes that no attached sequence needs within their limit.
  void bound_index();

  void add_page(CachedSequence& sequence);
  int grow_pages(CachedSequence& sequence, int count, Evict evict);
  void publish(CachedSequence& sequence, int page);
  void trim(CachedSequence& sequence, int group);

  /// Whether one of a sequence's resume points needs a group's page.
  bool serves_point(const CachedSequence& sequence, int group, int page) const;

  /// Collects a page's parts that end at points within it.
  void keep_partial_pages(const CachedSequence& sequence, int page);
  void keep_whole_page(const CachedSequence& sequence, int page);
  void keep_again(const CachedSequence& sequence);
  void tell_keeper(CachedSequence& sequence, bool fresh);

  /// Ranks a page that a sequence is about to let go.
  void rank(const CachedSequence& sequence, PageId page, Penalty penalty);

  bool is_recurrent() const { return layout_.state_blocks > 0; }
  int state_group() const { return static_cast<int>(layout_.groups.size()); }
  bool lacks_state(const CachedSequence& sequence) const { return is_recurrent() && !sequence.live_state_; }

  /// The furthest checkpoint of `tokens`, whose path is `path_`, at which all groups can stand.
  const Checkpoint* usable_checkpoint(std::span<const TokenId> tokens);

  void resume_from(CachedSequence& sequence, const Checkpoint& checkpoint, bool is_repeat);

  /// Gives a sequence a state to write, if it can.
  bool own_state(CachedSequence& sequence, Evict evict);

  /// For a new checkpoint, or a point's windows. One that was not planned is where its sequence stopped, and so is
  /// likely to be used.
  Penalty penalty_at(const CachedSequence& sequence, TokenIndex point) const;

  std::optional<PageHold> allocate_checkpoint(const CachedSequence& sequence, TokenIndex point, Evict evict);
  void describe_runs(CachedSequence& sequence, Evict evict, Batch& batch, std::vector<PageLease>& leases);
  bool add_checkpoint(CachedSequence& sequence, TokenIndex end, PageId state);
  void commit_state(CachedSequence& sequence);

  /// Ranks the checkpoints on a sequence's way, and lets go of its states.
  void release_state(CachedSequence& sequence, bool one_off);
  void rank(const CachedSequence& sequence, const Checkpoint& checkpoint, int hits, Penalty penalty);

  int feature_group() const { return state_group() + 1; }
  void rank(const CachedSequence& sequence, const FeatureIndex::Features& features, double cost);

  KvLayout layout_;
  bool reuse_;
  PointSpacing spacing_;
  PagePool pool_;
  ViewNames names_;
  PrefixIndex index_;
  CheckpointIndex checkpoints_;
  FeatureIndex features_;
  Offers offers_;
  Ranking ranking_;
  Keeper keeper_;
  std::vector<StatePart> kept_;  ///< What the keeper has yet to be told of.
  std::uint64_t evicted_blocks_ = 0;

  // What the last `match` found.
  const Checkpoint* checkpoint_ = nullptr;
  PrefixIndex::Path path_;
  std::vector<std::optional<PageId>> page_ids_;
};

}  // namespace quire
