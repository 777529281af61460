#pragma once

#include <algorithm>
#include <limits>

#include "base/index.h"

namespace quire {

/// Tokens in a page. Page `i` of a sequence holds the tokens from index `i * kPageTokens`.
inline constexpr int kPageTokens = 32;

inline constexpr int kUnlimited = std::numeric_limits<int>::max();

constexpr int page_of(TokenIndex index) {
  return index.value() / kPageTokens;
}

constexpr Slot slot_of(TokenIndex index) {
  return Slot(index.value() % kPageTokens);
}

constexpr TokenIndex start_of_page(int page) {
  return TokenIndex(page * kPageTokens);
}

/// The index after its last token.
constexpr TokenIndex end_of_page(int page) {
  return start_of_page(page + 1);
}

/// Where the part of a page ends that lies before `end`.
constexpr TokenIndex end_of_part(int page, TokenIndex end) {
  return std::min(end_of_page(page), end);
}

/// The pages that hold the tokens before `end`.
constexpr int pages_before(TokenIndex end) {
  return divide_up(end.value(), kPageTokens);
}

/// The tokens [begin, end). It is empty if `begin` is not before `end`.
struct TokenRange {
  TokenIndex begin;
  TokenIndex end;

  constexpr bool empty() const { return begin >= end; }
  constexpr int size() const { return std::max(end - begin, 0); }
  constexpr bool contains(TokenIndex index) const { return begin <= index && index < end; }
};

/// Bounded KV: a token sees the first `keep` tokens and the latest `size - keep`, itself included.
struct KvBound {
  int size = kUnlimited;
  int keep = 0;
  int most_kept = 0;  ///< If it is not 0, each sequence may have a `keep` of its own, from that one up to this.

  constexpr bool limited() const { return size != kUnlimited; }

  /// Where a query stands against the pinned keys, so that no distance exceeds the bound.
  constexpr Position pinned_position(Position own) const { return std::min(own, Position(size - 1)); }

  bool operator==(const KvBound&) const = default;
};

/// The pages of a sequence that a group holds: the first `pinned`, and all from `first` on.
struct PageSpan {
  int pinned = 0;  ///< Never more than `first`.
  int first = 0;

  constexpr bool contains(int page) const { return page < pinned || page >= first; }

  /// A held page's place in a list of just the held ones.
  constexpr int place_of(int page) const { return page < pinned ? page : page - first + pinned; }
};

/// What a layer's tokens see: whatever both its own window and the bound allow. This is a rule about token indices
/// alone. Kernels mask by it and the cache releases by it, so neither depends on chunks or batches.
struct AttentionSpan {
  int window = kUnlimited;
  KvBound bound;

  /// As it is for one sequence. A `keep` of 0 stands for the bound's own.
  constexpr AttentionSpan with_keep(int keep) const {
    return {window, {bound.size, bound.most_kept == 0 || keep == 0 ? bound.keep : keep}};
  }

  /// The keys that `query` sees at their true distance.
  constexpr TokenRange recent(TokenIndex query) const {
    const int length = query.value() < bound.size ? window : std::min(window, bound.size - bound.keep);
    return {TokenIndex(std::max(query.value() - length + 1, 0)), query + 1};
  }

  /// The keys that `query` sees from its pinned position. There are none until the bound starts to drop tokens.
  constexpr TokenRange pinned(TokenIndex query) const {
    if (query.value() < bound.size) return {};
    return {TokenIndex(std::max(query.value() - window + 1, 0)), TokenIndex(bound.keep)};
  }

  /// The pages that `next` and the tokens after it can see.
  constexpr PageSpan pages_for(TokenIndex next) const {
    const int first = page_of(recent(next).begin);
    return {std::min(pinned_pages(next), first), first};
  }

  /// The most pages that a sequence needs at once on its way to `length` tokens, when its chunks shrink to fit, but to
  /// no fewer than `chunk` tokens. It holds for any `keep` that the bound allows.
  constexpr int peak_pages(int length, int chunk = 1) const {
    int peak = peak_pages_for_own_keep(length, chunk);
    // Among the larger values, the number repeats with each page.
    for (int keep = bound.most_kept; keep > std::max(bound.most_kept - kPageTokens, bound.keep); --keep) {
      peak = std::max(peak, with_keep(keep).peak_pages_for_own_keep(length, chunk));
    }
    return peak;
  }

  bool operator==(const AttentionSpan&) const = default;

 private:
  constexpr int peak_pages_for_own_keep(int length, int chunk) const {
    const int all = pages_before(TokenIndex(length));
    // A window that no pinned key ever falls into is seen whole until the bound is reached.
    const int longest = window - 1 <= bound.size - bound.keep ? std::min(window, bound.size) : bound.size - bound.keep;
    if (longest >= length) return all;
    return std::min(all, pinned_pages(TokenIndex(0)) + divide_up(longest - 1 + chunk - 1, kPageTokens) + 1);
  }

  constexpr int pinned_pages(TokenIndex next) const {
    const bool seen_again = bound.limited() && !pinned(std::max(next, TokenIndex(bound.size))).empty();
    return seen_again ? pages_before(TokenIndex(bound.keep)) : 0;
  }
};

}  // namespace quire
