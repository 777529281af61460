#include "text/image_tokens.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace quire {
namespace {

/// With `tile` once for each tile. Not every tokenizer has a token for each mark, so this is text first.
std::string tile_markup(ImageShape shape, std::string_view tile) {
  constexpr std::string_view kEdge = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= shape.rows; ++row) {
    for (int column = 1; column <= shape.columns; ++column) {
      text += fmt::format("{}<row_{}_col_{}>{}", kEdge, row, column, tile);
    }
    text += row < shape.rows ? "\n" : "\n\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kEdge, tile);
}

std::vector<TokenId> image_tokens(ImageShape shape, const Vision& vision, const Tokenizer& tokenizer) {
  std::vector<TokenId> outline{vision.token};
  if (std::holds_alternative<TiledSizing>(vision.recipe.sizing)) {
    outline = tokenizer.encode(tile_markup(shape, tokenizer.bytes(vision.token)));
  }
  std::vector<TokenId> tokens;
  for (const TokenId token : outline) {
    tokens.insert(tokens.end(), token == vision.token ? vision.grid(shape.tile).pixels() : 1, token);
  }
  return tokens;
}

}  // namespace

ChatTokens expand_images(ChatTokens chat, std::span<const ImageShape> shapes, const Vision& vision,
                         const Tokenizer& tokenizer) {
  check(std::ranges::count(chat.tokens, vision.token) == std::ssize(shapes), "each image has one placeholder");
  std::vector<TokenId> tokens;
  std::vector<TokenIndex> moved;  // By old index.
  for (const TokenId token : chat.tokens) {
    if (token == vision.token) {
      const std::vector<TokenId> image = image_tokens(shapes.front(), vision, tokenizer);
      tokens.insert(tokens.end(), image.begin(), image.end());
      shapes = shapes.subspan(1);
    } else {
      tokens.push_back(token);
    }
    moved.emplace_back(static_cast<int>(tokens.size()) - 1);
  }
  moved.emplace_back(static_cast<int>(tokens.size()));

  chat.tokens = std::move(tokens);
  for (TokenIndex& start : chat.offsets.messages) start = moved[start.value()];
  if (auto& start = chat.offsets.generation_prompt) start = moved[start->value()];
  return chat;
}

}  // namespace quire
