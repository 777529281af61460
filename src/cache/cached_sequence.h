#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cache/draft_pages.h"
#include "cache/prefix_index.h"
#include "cache/resume_points.h"

namespace quire {

/// A sequence's pages in every group, and its place in the prefix index.
class SequencePages {
 public:
  struct Table {
    PageSpan span;
    std::vector<PageHold> pages;
    int first_unsent = 0;  ///< The device has the entries before this page, as far as steps still need them.

    PageId at(int page) const { return pages[span.place_of(page)].page(); }
  };

  const std::vector<Table>& tables() const { return tables_; }

  /// The node of its last full page, or the root. Null if it is not in the index.
  const PrefixIndex::Node* node() const { return cursor_.parent; }

  /// The same, or the node of its partial page if it has one of its own.
  const PrefixIndex::Node* last_node() const { return cursor_.tail != nullptr ? cursor_.tail : cursor_.parent; }

 private:
  friend struct CachedSequence;
  friend class KvCache;
  friend class TierExchange;

  /// Moves on to a point that the cache or a tier has supplied.
  void skip_to(TokenIndex point, int prompt_length) {
    reused_ += TokenRange{furthest_, std::min(point, TokenIndex(prompt_length))}.size();
    furthest_ = std::max(furthest_, point);
    computed_ = point;
  }

  /// Enters the pages from `first` on in the index. Where that has a page already, the sequence changes over to it.
  void publish(PrefixIndex& index, PagePool& pool, std::span<const TokenId> tokens, int first);

  std::vector<Table> tables_;           ///< [groups]
  int count_ = 0;                       ///< Every table ends before this page.
  bool borrows_last_page_ = false;      ///< It is somebody else's, and must be copied before it is written to.
  std::vector<PageHold> copy_sources_;  ///< [groups], from `grow` until the copy joins a batch.
  std::vector<std::optional<PageId>> published_;  ///< [groups], kept for its memory.
  PrefixIndex::Cursor cursor_;
  TokenIndex computed_;
  int steps_in_flight_ = 0;
  TokenIndex scheduled_;  ///< Where the newest of those ends.
  TokenIndex furthest_;   ///< The most that `computed_` has ever been.
  TokenIndex fork_;       ///< Where its tokens part from those known before.
  int reused_ = 0;
  TokenIndex matched_;
};

/// A sequence's recurrent state: zeros at the start, else a checkpoint that it has borrowed, else its live state.
///
/// A step updates the live state in place. But one that is planned ahead leaves what the step before it wrote, which
/// may become a checkpoint: the live and the second state change places, and it reads the one and writes the other.
class SequenceState {
 private:
  friend struct CachedSequence;
  friend class StateCache;

  struct Snapshot {
    TokenIndex end;
    PageHold state;
  };

  std::optional<PageHold> borrowed_;
  std::optional<PageHold> live_;    ///< What its newest step writes.
  std::optional<PageHold> second_;  ///< Only while a step is in flight.
  bool is_current_ = false;  ///< The live state stands at `computed`; or the second does, if a step is in flight.
  std::vector<Snapshot> snapshots_;    ///< Left on the steps' way: checkpoints, or one for each draft token.
  std::size_t checkpoint_blocks_ = 0;  ///< Left at likely points since it was attached.
  TokenIndex resumed_at_;              ///< The furthest checkpoint that the cache supplied.
};

/// What a sequence has had of its draft's state. Any of it may have been evicted since.
class DraftState {
 public:
  /// The draft's next row of a true token.
  TokenIndex computed() const { return computed_; }

 private:
  friend class DraftCache;

  std::vector<DraftPages::Ref> full_;  ///< In order, but perhaps with gaps.
  std::vector<DraftPages::Ref> open_;  ///< From the page of `computed_` on.
  int sent_ = 0;                       ///< The device's tables have so many of both.
  TokenIndex computed_;
  std::uint64_t hash_ = 0;                    ///< Of the tokens before the page of `computed_`.
  std::array<DraftPages::Ref, 2> recurrent_;  ///< At `computed_`, and after draft tokens.
  bool has_recurrent_ = false;                ///< Otherwise the first stands for zeros.
};

/// A sequence as the cache knows it: whose it is, its tokens, and the state of those that have been computed.
struct CachedSequence {
  // Its owner sets these.
  SequenceId id = 0;  ///< By which the owner finds its own record. The cache does not read it.
  CacheScope scope;
  int priority = 0;  ///< Lower is more urgent.
  int prompt_length = 0;
  std::vector<TokenId> tokens;  ///< Only ever appended to.
  ChatOffsets chat;
  std::vector<TileSpan> tiles;  ///< In order, within the prompt. The cache writes their names over their tokens.
  SequenceSlot slot;            ///< It may change only before `attach`.

  // The cache keeps these.
  SequencePages pages;
  SequenceState state;
  ResumePoints points;
  DraftState draft;

  TokenIndex end() const { return TokenIndex(static_cast<int>(tokens.size())); }
  std::span<const TokenId> tokens_before(TokenIndex index) const { return std::span(tokens).first(index.value()); }

  /// The state of all tokens before this one is in its pages.
  TokenIndex computed() const { return pages.computed_; }

  bool is_in_flight() const { return pages.steps_in_flight_ > 0; }

  /// Where its next step starts: after those in flight.
  TokenIndex scheduled() const { return is_in_flight() ? pages.scheduled_ : pages.computed_; }

  /// Prompt tokens that the cache supplied before the sequence had computed them.
  int reused_tokens() const { return pages.reused_; }

  /// Those, or as many as the pages would have allowed when it started, had there been a checkpoint.
  int matched_tokens() const { return std::max(pages.matched_.value(), pages.reused_); }

  /// Whether what it computes is kept for others.
  bool is_listed() const { return pages.node() != nullptr; }

  /// Where it will next leave a checkpoint, if there is room.
  TokenIndex next_checkpoint(TokenIndex after) const {
    return is_listed() ? points.after(after) : TokenIndex(kUnlimited);
  }

  AttentionSpan span_in(const KvGroup& group) const { return group.attention_span.with_keep(scope.keep); }

  /// The tiles that have a token in a range.
  std::span<const TileSpan> tiles_in(TokenRange range) const;

  /// Adds its pages and its state.
  void list_pages(std::vector<PageId>& list) const;

  /// Chooses its resume points, for computing from `from` on.
  void plan_points(TokenIndex from) { points.plan(chat, tiles, prompt_length, from); }

  /// Has it leave a checkpoint at or just before a point that it has yet to reach.
  void expect_fork(TokenIndex point);
};

}  // namespace quire
