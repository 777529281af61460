#pragma once

#include <array>

#include "base/index.h"

namespace quire {

/// Tokens that may come next in a sequence.
struct Draft {
  static constexpr int kMostTokens = 15;

  int size = 0;
  std::array<TokenId, kMostTokens> tokens{};
  std::array<float, kMostTokens> chances{};  ///< That a token and all before it are right.
};

}  // namespace quire
