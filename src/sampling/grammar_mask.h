#pragma once

#include <cstdint>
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
    std::span<const std::uint64_t> allowed;  ///< A mask with at least one token, or empty for all.
    bool ends_reply = false;                 ///< The reply is complete, whichever of them is drawn.
    std::optional<FinishReason> finish;      ///< There is none to draw.
  };

  GrammarMask(std::shared_ptr<const Constraint> constraint, std::vector<TokenId> end_tokens, int vocabulary_size);

  /// The next token's. `stops` are the tokens that would end this reply; with `too_early`, they come only if nothing
  /// else can. The mask lasts until the next call.
  Choices choices(std::span<const TokenId> stops, bool too_early);

  void advance(TokenId token) { cursor_->advance(token); }

 private:
  ConstraintCursor::Next read_mask();
  void set_all(std::span<const TokenId> tokens, bool allowed);
  bool allows_none() const;

  std::shared_ptr<const Constraint> constraint_;
  std::vector<TokenId> end_tokens_;
  int vocabulary_size_;
  std::unique_ptr<ConstraintCursor> cursor_;
  std::vector<std::uint64_t> mask_;  ///< Empty while the request waits.
};

}  // namespace quire
