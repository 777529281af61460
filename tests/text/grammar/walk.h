#pragma once

#include <bit>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "base/error.h"
#include "spec/constraint.h"
#include "text/tokenizer.h"

namespace quire::testing {

/// Follows a constraint as the engine does.
class Walk {
 public:
  using Next = ConstraintCursor::Next;

  Walk(const Constraint& constraint, const Tokenizer& tokenizer)
      : Walk(constraint.start(), mask_words(tokenizer.size())) {}

  Walk clone() const { return {cursor_->clone(), mask_.size()}; }

  Next next() const { return next_; }
  bool allows(TokenId token) const { return next_ == Next::anything || has_token(mask_, token); }

  std::vector<TokenId> allowed() const {
    std::vector<TokenId> tokens;
    for (int word = 0; word < std::ssize(mask_); ++word) {
      for (std::uint64_t bits = mask_[word]; bits != 0; bits &= bits - 1) {
        tokens.push_back(word * 64 + std::countr_zero(bits));
      }
    }
    return tokens;
  }

  /// Takes tokens for as long as they are allowed, and says whether all were.
  bool take(std::span<const TokenId> tokens) {
    for (const TokenId token : tokens) {
      if (next_ == Next::overworked || !allows(token)) return false;
      cursor_->advance(token);
      next_ = cursor_->next(mask_);
    }
    return true;
  }

  /// Takes and gives a random token, or nothing for the end. `favoured` ones are often taken, so that replies end.
  std::optional<TokenId> take_any(std::mt19937& random, std::span<const TokenId> favoured = {}) {
    if (next_ == Next::overworked || (next_ == Next::may_end && random() % 4 == 0)) return std::nullopt;
    TokenId token = favoured.empty() ? 0 : favoured[random() % favoured.size()];
    if (favoured.empty() || !allows(token) || random() % 2 == 0) {
      const std::vector<TokenId> tokens = allowed();
      check(!tokens.empty() || next_ == Next::may_end, "a dead end");
      if (tokens.empty()) return std::nullopt;
      token = tokens[random() % tokens.size()];
    }
    take({&token, 1});
    return token;
  }

 private:
  Walk(std::unique_ptr<ConstraintCursor> cursor, std::size_t words)
      : cursor_(std::move(cursor)), mask_(words), next_(cursor_->next(mask_)) {}

  std::unique_ptr<ConstraintCursor> cursor_;
  std::vector<std::uint64_t> mask_;
  Next next_;
};

inline bool accepts(const Constraint& constraint, const Tokenizer& tokenizer, std::span<const TokenId> tokens) {
  Walk walk(constraint, tokenizer);
  return walk.take(tokens) && walk.next() == Walk::Next::may_end;
}

/// The bytes of a random reply, unless it grows too long.
inline std::optional<std::string> random_reply(const Constraint& constraint, const Tokenizer& tokenizer,
                                               std::mt19937& random, int most_tokens) {
  std::vector<TokenId> closers;
  for (const char* closer : {"\"", "]", "}", ","}) closers.push_back(tokenizer.find(closer).value());
  Walk walk(constraint, tokenizer);
  std::string text;
  for (int count = 0; count < most_tokens; ++count) {
    const std::optional<TokenId> token = walk.take_any(random, closers);
    if (!token) return walk.next() == Walk::Next::may_end ? std::optional(text) : std::nullopt;
    text += tokenizer.bytes(*token);
  }
  return std::nullopt;
}

}  // namespace quire::testing
