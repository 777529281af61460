#pragma once

#include <span>
#include <vector>

#include "sampling/ngram_proposer.h"

namespace quire {

/// Prompt lookup that also searches what the client expects the reply to be, as if that stood just before the reply.
class PredictionProposer final : public Proposer {
 public:
  PredictionProposer(int window, std::span<const TokenId> prompt, std::span<const TokenId> prediction)
      : lookup_(window), searched_(prompt.begin(), prompt.end()), seen_(prompt.size()) {
    searched_.insert(searched_.end(), prediction.begin(), prediction.end());
  }

  void propose(std::span<const TokenId> tokens, int most, Draft& draft) override {
    const std::span<const TokenId> added = tokens.subspan(seen_);
    searched_.insert(searched_.end(), added.begin(), added.end());
    seen_ = tokens.size();
    lookup_.propose(searched_, most, draft);
  }

 private:
  NgramProposer lookup_;
  std::vector<TokenId> searched_;
  std::size_t seen_;
};

}  // namespace quire
