#pragma once

#include <array>
#include <memory>

#include "sampling/proposer.h"

namespace quire {

/// Proposes the tokens that a draft model or an MTP layer draws. Those come one at a time, after `propose`, since all
/// sequences share the passes that draw them. Each is scored once the true token is known, whether or not a step tried
/// it, and that turns the draft's own confidence into a chance of being right.
class ModelProposer final : public Proposer {
 public:
  /// `lookup` may be null. Its draft stands until the model's is expected to give more tokens.
  ModelProposer(bool is_greedy, std::unique_ptr<Proposer> lookup) : is_greedy_(is_greedy), lookup_(std::move(lookup)) {}

  void propose(std::span<const TokenId> tokens, int most, Draft& draft) override;

  /// Takes the token that follows `at` others, to which the draft gave a probability of `confidence`. Gives the chance
  /// that it and all before it are right.
  float take(int at, TokenId token, float confidence, Draft& draft);

  /// The chance of a token that is yet to be drawn, if all before it are right.
  float acceptance() const { return overall_.chance(Draft::kUsualAcceptance); }

 private:
  static constexpr int kGrades = 8;  ///< Of confidence.

  bool is_greedy_;
  std::unique_ptr<Proposer> lookup_;
  std::size_t seen_ = 0;  ///< Tokens at the last `propose`.
  Draft drawn_;
  std::array<int, Draft::kMostTokens> grades_{};
  std::array<DraftRecord, kGrades> records_;
  DraftRecord overall_;
};

}  // namespace quire
