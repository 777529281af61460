#pragma once

#include <span>

#include "spec/draft.h"

namespace quire {

/// Proposes draft tokens for one sequence. A wrong draft costs time, and never changes a reply.
class Proposer {
 public:
  virtual ~Proposer() = default;

  /// Replaces `draft` by at most `most` tokens. `tokens` must extend those of the last call.
  virtual void propose(std::span<const TokenId> tokens, int most, Draft& draft) = 0;
};

/// How draft tokens of one kind have fared lately.
class DraftRecord {
 public:
  void add(bool was_right) {
    right_ = right_ * kFading + (was_right ? 1.0F : 0.0F);
    all_ = all_ * kFading + 1;
  }

  /// That the next is right. `assumed` counts as a few more tokens.
  float chance(float assumed) const { return (right_ + kAssumedTokens * assumed) / (all_ + kAssumedTokens); }

 private:
  static constexpr float kFading = 0.96F;
  static constexpr float kAssumedTokens = 4;

  float right_ = 0;
  float all_ = 0;
};

}  // namespace quire
