#pragma once

#include <array>
#include <span>

#include "sampling/proposer.h"

namespace quire {

/// Prompt lookup: proposes what followed the longest earlier occurrence of a sequence's last tokens. Every draft is
/// scored once the true token is known, whether or not a step tried it, so the chances follow the text at no cost.
class NgramProposer final : public Proposer {
 public:
  /// `window` is how many of the latest tokens are searched.
  explicit NgramProposer(int window);

  void propose(std::span<const TokenId> tokens, int most, Draft& draft) override;

 private:
  /// Matches count as equally good from this length on.
  static constexpr int kLongestMatch = 16;

  static int grade_of(int length);
  float chance_after(int length) const;
  void score_last_draft(std::span<const TokenId> tokens);
  void search(std::span<const TokenId> tokens);

  int window_;
  int seen_ = 0;                        ///< Tokens at the last call.
  int source_ = 0;                      ///< The token that followed the match.
  int length_ = 0;                      ///< Of the match; 0 if there is none.
  std::array<DraftRecord, 6> records_;  ///< For matches of about one length.
};

}  // namespace quire
