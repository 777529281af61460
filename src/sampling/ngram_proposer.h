#pragma once

#include <array>
#include <span>

#include "scheduler/sequence.h"

namespace quire {

/// Guesses how one sequence goes on: as it did after the longest earlier occurrence of its last tokens. Every guess is
/// scored once the true token is known, whether or not a step tried it, so the chances follow the text at no cost.
class Lookup {
 public:
  /// `reach` is how many of the latest tokens are searched.
  explicit Lookup(int reach);

  /// Replaces `draft` by at most `most` tokens. `tokens` must extend those of the last call.
  void guess(std::span<const TokenId> tokens, int most, Draft& draft);

 private:
  /// Matches count as equally good from this length on.
  static constexpr int kLongestMatch = 16;

  /// How the guesses after matches of about one length have fared lately.
  struct Record {
    float right = 0;
    float all = 0;
  };

  static int grade_of(int length);
  float chance_after(int length) const;
  void score_last_guess(std::span<const TokenId> tokens);
  void search(std::span<const TokenId> tokens);

  int reach_;
  int seen_ = 0;    ///< Tokens at the last call.
  int source_ = 0;  ///< The token that followed the match.
  int length_ = 0;  ///< Of the match; 0 if there is none.
  std::array<Record, 6> records_;
};

}  // namespace quire
