#include "text/picture_tokens.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace quire {
namespace {

/// With `view` once for each view. Not every tokenizer has a token for each mark, so this is text first.
std::string tile_markup(PictureShape shape, std::string_view view) {
  constexpr std::string_view kEdge = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= shape.rows; ++row) {
    for (int column = 1; column <= shape.columns; ++column) {
      text += fmt::format("{}<row_{}_col_{}>{}", kEdge, row, column, view);
    }
    text += row < shape.rows ? "\n" : "\n\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kEdge, view);
}

std::vector<TokenId> picture_tokens(PictureShape shape, const Vision& vision, const Tokenizer& tokenizer) {
  std::vector<TokenId> outline{vision.token};
  if (std::holds_alternative<TiledSizing>(vision.recipe.sizing)) {
    outline = tokenizer.encode(tile_markup(shape, tokenizer.bytes(vision.token)));
  }
  std::vector<TokenId> tokens;
  for (const TokenId token : outline) {
    tokens.insert(tokens.end(), token == vision.token ? vision.grid(shape.view).pixels() : 1, token);
  }
  return tokens;
}

}  // namespace

ChatTokens expand_pictures(ChatTokens chat, std::span<const PictureShape> shapes, const Vision& vision,
                           const Tokenizer& tokenizer) {
  check(std::ranges::count(chat.tokens, vision.token) == std::ssize(shapes), "each picture has one placeholder");
  std::vector<TokenId> tokens;
  std::vector<TokenIndex> moved;  // By old index.
  for (const TokenId token : chat.tokens) {
    if (token == vision.token) {
      const std::vector<TokenId> picture = picture_tokens(shapes.front(), vision, tokenizer);
      tokens.insert(tokens.end(), picture.begin(), picture.end());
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
