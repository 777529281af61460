#include "sampling/grammar_mask.h"

#include <algorithm>

namespace quire {

GrammarMask::GrammarMask(std::shared_ptr<const Constraint> constraint, std::vector<TokenId> end_tokens,
                         int vocabulary_size)
    : constraint_(std::move(constraint)),
      end_tokens_(std::move(end_tokens)),
      vocabulary_size_(vocabulary_size),
      cursor_(constraint_->start()) {}

GrammarMask::Choices GrammarMask::choices(std::span<const TokenId> stops, bool too_early) {
  using Next = ConstraintCursor::Next;
  const Next next = read_mask();
  if (next == Next::anything) return {};
  if (next == Next::overworked) return {.finish = FinishReason::stuck};

  set_all(end_tokens_, false);
  if (too_early) set_all(stops, false);
  const bool nothing_else = allows_none();
  if (next == Next::more) {
    if (nothing_else && (read_mask() != Next::more || allows_none())) return {.finish = FinishReason::stuck};
    return {mask_};
  }
  if (nothing_else || !too_early) set_all(stops, true);
  if (nothing_else) set_all(end_tokens_, true);
  if (nothing_else && allows_none()) return {.finish = FinishReason::stop};
  return {mask_, nothing_else};
}

ConstraintCursor::Next GrammarMask::read_mask() {
  mask_.resize(mask_words(vocabulary_size_));
  const ConstraintCursor::Next next = cursor_->next(mask_);
  mask_.back() &= ~std::uint64_t{0} >> (mask_.size() * 64 - vocabulary_size_);
  return next;
}

void GrammarMask::set_all(std::span<const TokenId> tokens, bool allowed) {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < vocabulary_size_) set_token(mask_, token, allowed);
  }
}

bool GrammarMask::allows_none() const {
  return std::ranges::all_of(mask_, [](std::uint64_t word) { return word == 0; });
}

}  // namespace quire
