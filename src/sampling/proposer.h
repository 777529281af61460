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

}  // namespace quire
