#pragma once

#include <span>
#include <vector>

#include "spec/vision.h"
#include "text/chat_tokens.h"
#include "text/tokenizer.h"

namespace quire {

/// The tokens of one tile, with `row_break` between its rows if the model has one there.
std::vector<TokenId> tile_tokens(Extent tile, const Vision& vision, TokenId row_break);

/// Writes the model's margin on either side of each placeholder that the template wrote.
void add_image_margins(RenderedText& chat, const Vision& vision, const Tokenizer& tokenizer);

/// Replaces each placeholder in `chat`, of which there is one for each of `shapes`, by what stands for its image: the
/// tokens of each tile, and the model's marks. An offset at a placeholder moves to the last of those that replace it.
ChatTokens expand_images(ChatTokens chat, std::span<const ImageShape> shapes, const Vision& vision,
                         const Tokenizer& tokenizer);

}  // namespace quire
