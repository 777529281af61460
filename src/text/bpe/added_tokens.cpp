#include "text/bpe/added_tokens.h"

#include <algorithm>
#include <tuple>

#include "text/bpe/unicode.h"

namespace quire::bpe {

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, [](const AddedToken& token) { return std::tie(token.content, token.id); });
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<unsigned char>(token.content.front()));
  if (std::ranges::any_of(tokens_, &AddedToken::single_word)) word_character_ = Pattern::regex(R"([\w\u200C\u200D])");
}

void AddedTokens::split(std::string_view text, std::span<const ByteRange> literal, std::span<const TokenId> reserved,
                        const std::function<void(ByteRange)>& on_text,
                        const std::function<void(TokenId)>& on_token) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<unsigned char>(text[at])] ? longest_prefix(text.substr(at)) : nullptr;
    if (token != nullptr && (token->special || std::ranges::count(reserved, token->id) > 0)) {
      literal = ranges_after(literal, at);
      if (!literal.empty() && literal.front().begin <= at) {
        // Skipping stops with the range, or a request could hide the start of the template's next token.
        at = std::min(at + token->content.size(), literal.front().end);
        continue;
      }
      if (!literal.empty() && literal.front().begin < at + token->content.size()) {
        token = longest_prefix(text.substr(at, literal.front().begin - at));
      }
    }
    if (token == nullptr) {
      ++at;
      continue;
    }

    ByteRange match{at, at + token->content.size()};
    at = match.end;
    if (token->single_word && touches_word(text, match)) continue;
    if (token->strip_left) {
      match.begin = std::max(match.begin, done);
      match.begin -= trailing_space(text.substr(done, match.begin - done));
    }
    if (token->strip_right) {
      match.end = std::max(match.end, done);
      match.end += leading_space(text.substr(match.end));
    }
    if (match.begin >= match.end) continue;  // A token of white space that the one before has swallowed.
    if (done < match.begin) on_text({done, match.begin});
    on_token(token->id);
    done = match.end;
  }
  if (done < text.size()) on_text({done, text.size()});
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // Those that start with the first `depth` bytes of the text.
  for (std::size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_of = [depth](std::string_view content) {
      return depth < content.size() ? static_cast<unsigned char>(content[depth]) : -1;
    };
    candidates = std::ranges::equal_range(candidates, byte_of(text), {},
                                          [&](const AddedToken& token) { return byte_of(token.content); });
    if (!candidates.empty() && candidates.front().content.size() == depth + 1) longest = &candidates.front();
  }
  return longest;
}

bool AddedTokens::touches_word(std::string_view text, ByteRange match) const {
  bool touches = false;
  for (const auto neighbour : {last_character(text.substr(0, match.begin)), first_character(text.substr(match.end))}) {
    word_character_->for_each_match(neighbour, [&](ByteRange /*match*/) { touches = true; });
  }
  return touches;
}

std::span<const ByteRange> ranges_after(std::span<const ByteRange> ranges, std::size_t offset) {
  return {std::ranges::upper_bound(ranges, offset, {}, &ByteRange::end), ranges.end()};
}

}  // namespace quire::bpe
