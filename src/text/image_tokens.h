#pragma once

#include <span>

#include "spec/vision.h"
#include "text/chat_tokens.h"
#include "text/tokenizer.h"

namespace quire {

/// Replaces each image token in `chat`, of which there is one for each of `shapes`, by what stands for its image:
/// that token once for each token of each tile, and for a model that cuts tiles, the marks that say where each tile
/// lies. An offset at an image token moves to the last of those that replace it.
ChatTokens expand_images(ChatTokens chat, std::span<const ImageShape> shapes, const Vision& vision,
                         const Tokenizer& tokenizer);

}  // namespace quire
