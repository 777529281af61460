#include "text/chat_tokens.h"

#include <algorithm>

namespace quire {
namespace {

/// What comes before the first message counts as a part of the chat only if it is longer than BOS and a header.
constexpr int kLongestOpening = 8;

/// Counts the tokens that end at or before some bytes of their text, which are asked for in ascending order.
class TokenCounter {
 public:
  TokenCounter(std::span<const TokenId> tokens, std::span<const TokenAnchor> anchors, const Tokenizer& tokenizer)
      : tokens_(tokens), anchors_(anchors), tokenizer_(tokenizer) {}

  int before(std::size_t byte) {
    // Normalizing may change a text's length. Each anchor undoes the drift from that.
    for (; !anchors_.empty() && anchors_.front().byte <= byte; anchors_ = anchors_.subspan(1)) {
      at_ = anchors_.front();
    }
    const int limit = anchors_.empty() ? static_cast<int>(tokens_.size()) : anchors_.front().token;
    for (; at_.token < limit; ++at_.token) {
      const std::size_t end = at_.byte + tokenizer_.bytes(tokens_[at_.token]).size();
      if (end > byte) break;
      at_.byte = end;
    }
    return at_.token;
  }

 private:
  std::span<const TokenId> tokens_;
  std::span<const TokenAnchor> anchors_;
  const Tokenizer& tokenizer_;
  TokenAnchor at_;
};

}  // namespace

ChatOffsets find_chat_offsets(const RenderedText& chat, std::span<const TokenId> tokens,
                              std::span<const TokenAnchor> anchors, const Tokenizer& tokenizer,
                              std::span<const int> opening_images) {
  ChatOffsets offsets;
  offsets.generation_prompt = TokenIndex(TokenCounter(tokens, anchors, tokenizer).before(chat.generation_prompt));

  TokenCounter counter(tokens, anchors, tokenizer);
  std::vector<int> texts;
  texts.reserve(chat.message_texts.size() + opening_images.size());
  for (const std::size_t byte : chat.message_texts) texts.push_back(counter.before(byte));
  for (const int image : opening_images) {
    const bool has_opening_mark = image > 0 && tokenizer.is_special(tokens[image - 1]);
    texts.push_back(image - (has_opening_mark ? 1 : 0));
  }
  std::ranges::sort(texts);

  int last_text = 0;
  for (const int& text : texts) {
    int special = text - 1;
    while (special >= last_text && !tokenizer.is_special(tokens[special])) --special;
    const TokenIndex start(special >= last_text ? special : text - 1);
    const int least = &text == &texts.front() ? kLongestOpening : 0;
    if (start > (offsets.messages.empty() ? TokenIndex(least) : offsets.messages.back())) {
      offsets.messages.push_back(start);
    }
    last_text = text;
  }

  // Some templates write the tools or the system prompt into the first turn, before its own text.
  const std::size_t first_turn = std::min(chat.first_turn, chat.generation_prompt);
  const auto given = std::ranges::lower_bound(chat.from_request, first_turn, {}, &ByteRange::begin);
  TokenCounter opening(tokens, anchors, tokenizer);
  const int given_end =
      given == chat.from_request.begin() ? 0 : opening.before(std::min(std::prev(given)->end, first_turn));
  int turn = opening.before(first_turn);
  if (!opening_images.empty()) turn = std::min(turn, opening_images.front());
  const auto next = std::ranges::upper_bound(offsets.messages, TokenIndex(turn));
  offsets.system_end =
      std::max(next == offsets.messages.begin() ? TokenIndex(0) : *std::prev(next), TokenIndex(given_end));
  return offsets;
}

}  // namespace quire
