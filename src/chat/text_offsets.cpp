#include "chat/text_offsets.h"

#include <algorithm>
#include <utility>

namespace quire {
namespace {

bool continues_character(char byte) {
  return (byte & 0xC0) == 0x80;
}

/// Finds each token's bytes in the text. One that is not there starts where the last one ended.
std::vector<std::size_t> align_with_text(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                         std::string_view text) {
  constexpr std::size_t kMostShrinkage = 4;  // Of a text's bytes by normalizing.
  constexpr std::size_t kFurthestSkip = 1024;
  std::vector<std::size_t> offsets;
  std::size_t characters = 0;  // That start before `text`.
  std::size_t skip = 0;        // How much of `text` may belong to tokens that were not found.
  const auto advance = [&](std::size_t bytes) {
    characters += count_characters(text.substr(0, bytes));
    text.remove_prefix(bytes);
  };
  for (const TokenId token : tokens) {
    std::string_view own = tokenizer.bytes(token);
    const auto find = [&] { return text.substr(0, skip + own.size()).find(own); };
    // An added token may have swallowed the white space before it.
    if (tokenizer.is_special(token)) skip += std::min(text.find_first_not_of(" \t\r\n"), text.size());
    if (own.starts_with(' ') && find() == std::string_view::npos) own.remove_prefix(1);
    const std::size_t at = find();
    const bool found = at != std::string_view::npos && !own.empty();
    if (found) advance(at);
    offsets.push_back(characters - (!text.empty() && continues_character(text.front()) ? 1 : 0));
    if (found) advance(own.size());
    skip = found ? 0 : std::min(skip + kMostShrinkage * own.size(), kFurthestSkip);
    // Or the white space after it.
    if (found && tokenizer.is_special(token)) skip = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  }
  return offsets;
}

}  // namespace

TextOffsets::TextOffsets(const Tokenizer& tokenizer, DetokenizerOptions options, std::size_t start)
    : tokenizer_(tokenizer), detokenizer_(tokenizer, options), settled_(start) {}

std::size_t TextOffsets::push(TokenId token) {
  const std::size_t before = settled_ + tentative_;
  std::string settled;
  detokenizer_.push(token, settled);
  settled_ += count_characters(settled);
  if (!settled.empty()) tentative_ = tentative_bytes_ = 0;
  const std::string_view tentative = detokenizer_.tentative();
  tentative_ += count_characters(tentative.substr(std::exchange(tentative_bytes_, tentative.size())));

  // What a token settles can start with a broken character of the tokens before it.
  const std::string_view own = tokenizer_.bytes(token);
  const bool is_whole = !own.empty() && !continues_character(own.front()) && settled.ends_with(own);
  return is_whole ? settled_ - count_characters(own) : before;
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

std::vector<std::size_t> prompt_offsets(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                        std::string_view text) {
  const auto is_in_text = [&](TokenId token) {
    return !tokenizer.is_special(token) || text.starts_with(tokenizer.bytes(token));
  };
  const std::span<const TokenId> own(std::ranges::find_if(tokens, is_in_text), tokens.end());
  std::vector<std::size_t> offsets(tokens.size() - own.size());
  if (tokenizer.decode(own) == text) {
    TextOffsets decoded(tokenizer, {}, 0);
    for (const TokenId token : own) offsets.push_back(decoded.push(token));
  } else {
    std::ranges::copy(align_with_text(tokenizer, own, text), std::back_inserter(offsets));
  }
  return offsets;
}

}  // namespace quire
