#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"

namespace quire::bpe {

/// Which two tokens join into a third, and how soon: the lowest rank goes first.
class Merges {
 public:
  using Rank = std::uint32_t;
  static constexpr Rank kNever = std::numeric_limits<Rank>::max();

  explicit Merges(std::size_t capacity = 0);

  /// As `tiktoken` has them: any two tokens that spell a third join, the lowest id first. Throws Error(bad_file) if
  /// there are more than `most` such pairs.
  static Merges by_id(const Vocabulary& vocabulary, std::size_t most);

  /// Gives a pair the next rank. Throws Error(bad_file) unless the vocabulary has both halves and the whole.
  void add(const Vocabulary& vocabulary, std::string_view left, std::string_view right);

  Rank rank(TokenId left, TokenId right) const {
    const std::int32_t place = ranks_[slot_of(left, right)];
    return place == IndexTable::kEmpty ? kNever : by_rank_[place].rank;
  }
  TokenId result(Rank rank) const { return by_rank_[rank].result; }

  /// False only if no merge joins a token that ends with `last` to one that starts with `first`.
  bool may_join(char32_t last, char32_t first) const { return seams_[seam_bit(last, first)]; }

 private:
  struct Merge {
    TokenId left;
    TokenId right;
    TokenId result;
    Rank rank;  ///< Its own place, or that of the first merge that it ties with. They have the same result.
  };

  static constexpr int kSeamBits = 21;
  static std::uint64_t pack(std::uint32_t high, std::uint32_t low) { return std::uint64_t{high} << 32 | low; }
  static std::size_t seam_bit(char32_t last, char32_t first) {
    return IndexTable::scatter(pack(last, first)) >> (64 - kSeamBits);
  }

  std::size_t slot_of(TokenId left, TokenId right) const {
    return ranks_.find(pack(left, right),
                       [&](std::int32_t rank) { return by_rank_[rank].left == left && by_rank_[rank].right == right; });
  }

  std::vector<Merge> by_rank_;
  IndexTable ranks_;
  std::vector<bool> seams_;  ///< A Bloom filter with one hash.
};

/// Applies merges to words: always the lowest rank, and of those the leftmost. A word of n tokens takes O(n log n) time
/// and about five bytes a token beyond the tokens themselves.
class Merger {
 public:
  /// No merge forms a token that `forbidden` marks. Both arguments must outlive this object.
  Merger(const Merges& merges, const std::vector<bool>* forbidden) : merges_(merges), forbidden_(forbidden) {}

  /// Merges the word that `tokens` holds from `begin` on.
  void merge_tail(std::vector<TokenId>& tokens, std::size_t begin);

 private:
  Merges::Rank rank_of(TokenId left, TokenId right) const;
  void refresh_block(std::size_t block);

  const Merges& merges_;
  const std::vector<bool>* forbidden_;
  std::vector<Merges::Rank> ranks_;  ///< For each place, the rank of its token with the next.

  /// A tournament tree over blocks of places. Each node holds the lowest (rank, place) below it; the root is node 1.
  std::vector<std::uint64_t> best_;
};

}  // namespace quire::bpe
