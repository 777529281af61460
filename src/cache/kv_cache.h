#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/step.h"
#include "cache/page_pool.h"
#include "cache/prefix_index.h"

namespace quire {

/// A sequence as the cache knows it: whose it is, its tokens, and the pages of those that have been computed.
class CachedSequence {
 public:
  CacheScope scope;
  int priority = 0;  ///< Lower is more urgent.
  int prompt_length = 0;
  std::vector<TokenId> tokens;  ///< Only ever appended to.

  TokenIndex end() const { return TokenIndex(static_cast<int>(tokens.size())); }

  /// The state of all tokens before this one is in its pages.
  TokenIndex computed() const { return computed_; }

  /// Prompt tokens that the cache supplied before the sequence had computed them.
  int reused_tokens() const { return reused_; }

 private:
  friend class KvCache;

  struct Table {
    PageSpan span;
    std::vector<PageHold> pages;
  };

  std::vector<Table> tables_;  ///< [groups]
  int pages_ = 0;              ///< Every table ends before this page.
  TokenIndex computed_;
  bool borrows_last_page_ = false;      ///< It is somebody else's, and must be copied before it is written to.
  std::vector<PageHold> copy_sources_;  ///< [groups], from `grow` until the copy joins a batch.
  PrefixIndex::Cursor cursor_;

  TokenIndex furthest_;  ///< The most that `computed_` has ever been.
  TokenIndex fork_;      ///< Where its tokens part from those known before.
  int reused_ = 0;
};

/// The pool and the prefix index, as one mechanism for every kind of group: what a sequence must hold follows from each
/// group's Reach alone. Integers only, and not thread-safe.
///
/// A sequence goes through `attach`, then `grow`, `describe` and `commit` for each step, and then `release`.
class KvCache {
 public:
  struct Match {
    TokenIndex end;               ///< Every group can stand here.
    std::size_t held_blocks = 0;  ///< Of the pages needed there, those that cost nothing because others hold them.
  };

  /// Without `reuse`, nothing is shared or kept.
  KvCache(KvLayout layout, std::size_t blocks, bool reuse);

  const KvLayout& layout() const { return layout_; }
  const PagePool& pool() const { return pool_; }
  bool reuses() const { return reuse_; }
  std::size_t index_nodes() const { return index_.size(); }
  std::uint64_t evicted_blocks() const { return evicted_blocks_; }

  /// Whether a sequence may evict any idle page, or must spare those of other tenants and of more urgent work. Those
  /// are spared up to half the pool.
  enum class Evict { anything, sparingly };

  /// Blocks that are free, or that this sequence may evict.
  std::size_t available_blocks(const CachedSequence& sequence, Evict evict) const;

  /// How many more blocks a sequence needs, to compute the tokens that it has.
  std::size_t missing_blocks(const CachedSequence& sequence) const;

  /// What `attach` would find.
  Match match(const CachedSequence& sequence, TokenIndex limit);

  /// Gives a sequence the longest cached start of its tokens before `limit`, in place of any pages that it had.
  void attach(CachedSequence& sequence, TokenIndex limit);

  /// Attaches a sequence again if others have since computed some of the tokens that it lacks.
  void catch_up(CachedSequence& sequence, TokenIndex limit);

  /// Makes room for up to `count` more tokens, evicting as needed, and gives how many there is room for.
  int grow(CachedSequence& sequence, int count, Evict evict);

  /// Adds a sequence's page tables and pending copies to a batch, and leases every page that they name.
  void describe(CachedSequence& sequence, Batch& batch, std::vector<PageLease>& leases);

  /// Records that the tokens before `end` are computed: others can now find them, and pages that no later token can see
  /// are let go.
  void commit(CachedSequence& sequence, TokenIndex end);

  /// Lets go of all of a sequence's pages.
  void release(CachedSequence& sequence);

  /// Takes a sequence out of the index. It keeps its pages, and shares nothing more until it is next attached.
  void unlist(CachedSequence& sequence) { index_.leave(sequence.cursor_); }

  /// Empties a tenant's part of the index. Its attached sequences must be unlisted first.
  void forget(TenantId tenant) { index_.forget(tenant); }

 private:
  /// The furthest point of `path_` at which all groups have every page that they need.
  TokenIndex resume_point() const;

  template <typename Visit>
  void for_each_needed_page(int group, TokenIndex at, const Visit& visit) const;

  bool evict_one();
  PageHold allocate(int group);
  void publish(CachedSequence& sequence, int page);
  void trim(CachedSequence& sequence, int group);

  /// Ranks a page that a sequence is about to let go, as if `penalty` pools older than it is.
  void rank(const CachedSequence& sequence, PageId page, int penalty);

  KvLayout layout_;
  bool reuse_;
  PagePool pool_;
  PrefixIndex index_;
  std::int64_t now_ = 0;  ///< Time for eviction, counted in blocks that sequences have left behind.
  std::uint64_t evicted_blocks_ = 0;
  PrefixIndex::Path path_;
  std::vector<PageId> page_ids_;
};

}  // namespace quire
