#pragma once

#include <span>
#include <vector>

#include "base/vision.h"
#include "text/chat_tokens.h"
#include "text/tokenizer.h"

namespace quire {

/// What stands for a picture in a prompt: the picture token once for each token of each view, and for a model that
/// cuts tiles, the marks that say where each view lies.
std::vector<TokenId> picture_tokens(PictureShape shape, const Vision& vision, const Tokenizer& tokenizer);

/// Replaces each picture token in `chat`, of which there is one for each of `shapes`, by `picture_tokens`. An offset at
/// such a token moves to the last of those that replace it.
ChatTokens expand_pictures(ChatTokens chat, std::span<const PictureShape> shapes, const Vision& vision,
                           const Tokenizer& tokenizer);

}  // namespace quire
