#pragma once

#include <array>

#include "base/index.h"

namespace quire {

/// Tokens that may come next in a sequence.
struct Draft {
  static constexpr int kMostTokens = 15;

  /// The share of a model's draft tokens that is taken to be right, until some have been scored.
  static constexpr float kUsualAcceptance = 0.7F;

  int size = 0;
  std::array<TokenId, kMostTokens> tokens{};
  std::array<float, kMostTokens> chances{};  ///< That a token and all before it are right.
};

}  // namespace quire
