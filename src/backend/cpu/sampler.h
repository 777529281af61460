#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/engine_request.h"

namespace quire {

/// The tokens that a sequence's penalties apply to.
class TokenCounts {
 public:
  TokenCounts(const Sampling& sampling, std::span<const TokenId> prompt);

  void add_generated(TokenId token) {
    if (penalised_) ++generated_[token];
  }

  /// How often each token was generated; 0 for one that is only in the prompt. Empty without penalties.
  const std::unordered_map<TokenId, int>& counts() const { return generated_; }

 private:
  bool penalised_;
  std::unordered_map<TokenId, int> generated_;
};

/// Reads rows of logits: chooses tokens from them, and scores tokens against them. It holds only scratch memory.
class Sampler {
 public:
  struct Draw {
    const Sampling& sampling;
    const TokenCounts& counts;
    TokenIndex index;                    ///< Of the token to draw. With the seed, it alone decides the random number.
    std::span<const TokenId> forbidden;  ///< Ids within the vocabulary.
    std::span<const std::uint64_t> allowed;  ///< A mask over the vocabulary, or empty to allow all.
    std::span<const TokenId> suppressed;     ///< Any ids. One is drawn only if the two above leave nothing else.
  };

  /// Starts on a row, which must outlive its use. Gives false if the row is not all finite.
  bool load(std::span<const float> logits);

  TokenId draw(const Draw& draw);

  /// Fills in an event's logprob, and its `alternatives` likeliest tokens.
  void score(TokenEvent& event, int alternatives);

 private:
  /// The logits after bias, penalties and bans.
  std::span<const float> adjusted(const Draw& draw);

  /// The `count` largest logits, in the order of their tokens, which it leaves in `likeliest_`.
  std::span<const float> gather_likeliest(std::span<const float> logits, int count);

  std::span<const float> logits_;
  float highest_ = 0;
  std::vector<float> adjusted_;
  std::vector<float> weights_;
  std::vector<TokenId> likeliest_;
  std::vector<float> kept_;
  std::vector<float> scratch_;
};

}  // namespace quire
