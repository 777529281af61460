#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"

// The two ways of cutting a word into tokens that need no merges. Encoders use them.

namespace quire::bpe {

/// A vocabulary, as one text may use it.
struct PermittedTokens {
  const Vocabulary& vocabulary;
  std::size_t longest = 1;                       ///< The bytes of its longest token.
  const std::vector<bool>* forbidden = nullptr;  ///< By id; or null.

  std::optional<TokenId> find(std::string_view spelling) const {
    const std::optional<TokenId> token = vocabulary.find(spelling);
    return token && forbidden != nullptr && (*forbidden)[*token] ? std::nullopt : token;
  }
};

/// Takes the longest token that fits, from left to right. A word that cannot be covered so is one unknown token.
struct WordPiece {
  TokenId unknown = 0;
  std::string continuation = "##";  ///< Starts the spelling of a token that does not start a word.
  std::size_t most_characters = 100;

  void append(std::string_view word, const PermittedTokens& permitted, std::vector<TokenId>& tokens) const;
};

/// Takes the tokens whose scores have the highest sum. A run of characters that have no token is one unknown token.
class Unigram {
 public:
  /// `scores` has one for each token.
  Unigram(std::vector<double> scores, TokenId unknown);

  void append(std::string_view word, const PermittedTokens& permitted, std::vector<TokenId>& tokens) const;

 private:
  std::vector<double> scores_;
  TokenId unknown_;
  double unknown_score_;
};

}  // namespace quire::bpe
