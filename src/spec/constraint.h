#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/index.h"

namespace quire {

/// A set of tokens: token `t` is bit `t % 64` of word `t / 64`.
using TokenMask = std::span<std::uint64_t>;

inline constexpr std::size_t mask_words(int tokens) {
  return divide_up(tokens, 64);
}

inline bool has_token(std::span<const std::uint64_t> mask, TokenId token) {
  return (mask[token / 64] >> token % 64 & 1) != 0;
}

inline void set_token(TokenMask mask, TokenId token, bool allowed = true) {
  const std::uint64_t bit = std::uint64_t{1} << token % 64;
  mask[token / 64] = allowed ? mask[token / 64] | bit : mask[token / 64] & ~bit;
}

/// Follows one reply. One thread uses it at a time; other cursors of its constraint may be in use on other threads.
class ConstraintCursor {
 public:
  enum class Next {
    anything,    ///< Nothing is ruled out, and the mask was not written.
    more,        ///< One of the mask's tokens must follow.
    may_end,     ///< One of the mask's tokens may follow, if it has any, or the reply may end.
    overworked,  ///< The mask would take more than the limit of work. The reply cannot go on.
  };

  virtual ~ConstraintCursor() = default;

  /// Says what may come next, which depends only on the tokens so far. The mask may be of any length.
  virtual Next next(TokenMask mask) = 0;

  /// Takes a token that `next` allowed.
  virtual void advance(TokenId token) = 0;

  /// A cursor at the same place, with which a draft is followed before it is known to be right.
  virtual std::unique_ptr<ConstraintCursor> clone() const = 0;
};

/// A rule about which tokens a reply may have. Any thread may use it, for any number of replies.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// The constraint must outlive the cursor.
  virtual std::unique_ptr<ConstraintCursor> start() const = 0;
};

}  // namespace quire
