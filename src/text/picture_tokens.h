#pragma once

#include <span>

#include "spec/vision.h"
#include "text/chat_tokens.h"
#include "text/tokenizer.h"

namespace quire {

/// Replaces each picture token in `chat`, of which there is one for each of `shapes`, by what stands for its picture:
/// that token once for each token of each view, and for a model that cuts tiles, the marks that say where each view
/// lies. An offset at a picture token moves to the last of those that replace it.
ChatTokens expand_pictures(ChatTokens chat, std::span<const PictureShape> shapes, const Vision& vision,
                           const Tokenizer& tokenizer);

}  // namespace quire
