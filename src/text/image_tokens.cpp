#include "text/image_tokens.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/rendered_text.h"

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

TokenId mark_token(std::string_view spelling, const Tokenizer& tokenizer) {
  const std::optional<TokenId> token = tokenizer.find(spelling);
  if (!token) fail_field("messages", "holds an image, but the model's tokenizer lacks the token {}", spelling);
  return *token;
}

std::vector<TokenId> image_tokens(ImageShape shape, const Vision& vision, const Tokenizer& tokenizer) {
  const ImageMarks& marks = vision.marks;
  std::vector<TokenId> outline{vision.token};
  if (std::holds_alternative<TiledSizing>(vision.recipe.sizing)) {
    outline = tokenizer.encode(tile_markup(shape, tokenizer.bytes(vision.token)));
  }
  if (!marks.last_break.empty()) outline.push_back(mark_token(marks.last_break, tokenizer));
  const std::vector<TokenId> tile =
      tile_tokens(shape.tile, vision, marks.row_break.empty() ? 0 : mark_token(marks.row_break, tokenizer));

  std::vector<TokenId> tokens;
  if (marks.open) tokens.push_back(*marks.open);
  for (const TokenId token : outline) {
    if (token == vision.token) {
      tokens.insert(tokens.end(), tile.begin(), tile.end());
    } else {
      tokens.push_back(token);
    }
  }
  if (marks.close) tokens.push_back(*marks.close);
  return tokens;
}

}  // namespace

std::vector<TokenId> tile_tokens(Extent tile, const Vision& vision, TokenId row_break) {
  const Extent grid = vision.grid(tile);
  std::vector<TokenId> tokens;
  for (int row = 0; row < grid.height; ++row) {
    if (row > 0) tokens.insert(tokens.end(), vision.row_gap(), row_break);
    tokens.insert(tokens.end(), grid.width, vision.token);
  }
  return tokens;
}

void add_image_margins(RenderedText& chat, const Vision& vision, const Tokenizer& tokenizer) {
  const std::string_view placeholder = tokenizer.bytes(vision.placeholder());
  if (vision.marks.margin.empty() || placeholder.empty()) return;
  std::vector<Insertion> margins;
  for (const std::size_t place : own_markers(chat, placeholder)) {
    margins.push_back({place, vision.marks.margin});
    margins.push_back({place + placeholder.size(), vision.marks.margin});
  }
  std::ranges::sort(margins, {}, &Insertion::place);  // A spelling may overlap itself.
  insert_texts(chat, margins);
}

ChatTokens expand_images(ChatTokens chat, std::span<const ImageShape> shapes, const Vision& vision,
                         const Tokenizer& tokenizer) {
  check(std::ranges::count(chat.tokens, vision.placeholder()) == std::ssize(shapes), "each image has one placeholder");
  std::vector<TokenId> tokens;
  std::vector<TokenIndex> moved;  // By old index.
  for (const TokenId token : chat.tokens) {
    if (token == vision.placeholder()) {
      const std::vector<TokenId> image = image_tokens(shapes.front(), vision, tokenizer);
      chat.image_starts.emplace_back(static_cast<int>(tokens.size()));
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
  chat.offsets.system_end = moved[chat.offsets.system_end.value()];
  if (auto& start = chat.offsets.generation_prompt) start = moved[start->value()];
  return chat;
}

}  // namespace quire
