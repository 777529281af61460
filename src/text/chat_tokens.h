#pragma once

#include <span>
#include <vector>

#include "spec/chat_offsets.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire {

struct ChatTokens {
  std::vector<TokenId> tokens;
  ChatOffsets offsets;
  std::vector<TokenIndex> image_starts;
};

/// Finds a rendered chat's parts among its tokens, in linear time. `anchors` are those that encoding it gave.
///
/// A message starts at the last special token before its own text. Where the template puts none between two messages,
/// it starts one token before that text, since the text may change how its neighbour is tokenized.
///
/// `opening_images` are the ascending indices of the tokens that stand for images with which messages open. Such a
/// message starts before its image, and the text after the image counts as a further message.
ChatOffsets find_chat_offsets(const RenderedText& chat, std::span<const TokenId> tokens,
                              std::span<const TokenAnchor> anchors, const Tokenizer& tokenizer,
                              std::span<const int> opening_images = {});

}  // namespace quire
