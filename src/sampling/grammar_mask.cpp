#include "sampling/grammar_mask.h"

#include <algorithm>

namespace quire {
namespace {

bool allows_none(TokenMask mask) {
  return std::ranges::all_of(mask, [](std::uint64_t word) { return word == 0; });
}

}  // namespace

GrammarMask::GrammarMask(std::shared_ptr<const Constraint> constraint, std::span<const TokenId> end_tokens,
                         int vocabulary_size)
    : constraint_(std::move(constraint)),
      end_tokens_(end_tokens),
      vocabulary_size_(vocabulary_size),
      cursor_(constraint_->start()) {}

GrammarMask::GrammarMask(const GrammarMask& other)
    : constraint_(other.constraint_),
      end_tokens_(other.end_tokens_),
      vocabulary_size_(other.vocabulary_size_),
      cursor_(other.cursor_->clone()) {}

GrammarMask::Choices GrammarMask::choices(std::span<const TokenId> stops, bool too_early, TokenMask mask) {
  using Next = ConstraintCursor::Next;
  const Next next = read(mask);
  if (next == Next::anything) return {};
  if (next == Next::overworked) return {.finish = FinishReason::stuck};

  set_all(mask, end_tokens_, false);
  if (too_early) set_all(mask, stops, false);
  const bool nothing_else = allows_none(mask);
  if (next == Next::more) {
    if (nothing_else && (read(mask) != Next::more || allows_none(mask))) return {.finish = FinishReason::stuck};
    return {.is_masked = true};
  }
  if (nothing_else || !too_early) set_all(mask, stops, true);
  if (nothing_else) set_all(mask, end_tokens_, true);
  if (nothing_else && allows_none(mask)) return {.finish = FinishReason::stop};
  return {.is_masked = true, .ends_reply = nothing_else};
}

ConstraintCursor::Next GrammarMask::read(TokenMask mask) {
  const ConstraintCursor::Next next = cursor_->next(mask);
  mask.back() &= ~std::uint64_t{0} >> (mask.size() * 64 - vocabulary_size_);
  return next;
}

void GrammarMask::set_all(TokenMask mask, std::span<const TokenId> tokens, bool allowed) const {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < vocabulary_size_) set_token(mask, token, allowed);
  }
}

}  // namespace quire
