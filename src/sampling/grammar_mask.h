#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "sampling/sampling.h"
#include "spec/constraint.h"

namespace quire {

/// Applies a constraint to one reply, and settles where the tokens that end a reply may come.
class GrammarMask {
 public:
  struct Choices {
    bool is_masked = false;              ///< The mask was written, and has at least one token. Otherwise any may come.
    bool ends_reply = false;             ///< The reply is complete, whichever of them is drawn.
    std::optional<FinishReason> finish;  ///< There is none to draw.
  };

  /// `end_tokens` must outlive it.
  GrammarMask(std::shared_ptr<const Constraint> constraint, std::span<const TokenId> end_tokens, int vocabulary_size);

  /// The next token's. `stops` are the tokens that would end this reply; with `too_early`, they come only if nothing
  /// else can. `mask` is of the vocabulary's size.
  Choices choices(std::span<const TokenId> stops, bool too_early, TokenMask mask);

  void advance(TokenId token) { cursor_->advance(token); }

  /// To follow a draft with.
  GrammarMask clone() const { return {*this}; }
  GrammarMask(GrammarMask&&) = default;

 private:
  GrammarMask(const GrammarMask& other);

  ConstraintCursor::Next read(TokenMask mask);
  void set_all(TokenMask mask, std::span<const TokenId> tokens, bool allowed) const;

  std::shared_ptr<const Constraint> constraint_;
  std::span<const TokenId> end_tokens_;
  int vocabulary_size_;
  std::unique_ptr<ConstraintCursor> cursor_;
};

}  // namespace quire
