#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spec/attention_span.h"
#include "spec/image.h"

namespace quire {

/// An encoder runs as a series of stages. Each goes over all of a tile's tokens, in pieces of any size, before the next
/// starts. Its cost is counted in multiplications.
struct EncoderStage {
  double per_token = 0;
  double per_pair = 0;    ///< More, for each of the tile's tokens.
  bool windowed = false;  ///< A token's pairs are only those within its window.
};

/// The learned positions that are added to patches, as rows of one table.
struct PatchPositions {
  enum class Kind {
    none,
    grid,  ///< A square of `side` by `side`, which is stretched over the tile.
    axes,  ///< `side` rows for the columns, then as many for the rows. A patch gets one of each.
  };
  Kind kind = Kind::none;
  int side = 0;
};

/// What a model's processor writes around an image's tokens.
struct ImageMarks {
  std::optional<TokenId> placeholder;  ///< What the chat template writes for an image, if not `Vision::token`.
  std::optional<TokenId> open;
  std::optional<TokenId> close;
  std::string margin;  ///< Text on either side, which is tokenized together with its neighbours.

  /// Tokens that no config gives the ids of: one after each row of the grid but the last, and one after that.
  std::string row_break;
  std::string last_break;
};

/// How a model sees images, in terms that name no architecture.
struct Vision {
  ImageRecipe recipe;
  int patch = 0;  ///< A patch's side, in pixels.
  int merge = 0;  ///< A token stands for `merge` by `merge` patches.

  /// In a prompt, this stands for each token of a tile.
  TokenId token = 0;

  /// Whether a tile's tokens take their rotary positions from their places in its grid. See `TileSpan`.
  bool grid_positions = false;

  ImageMarks marks;
  std::optional<TokenId> stand_in;  ///< Whose embeddings a tile's rows look up, if not those of `token`.
  PatchPositions positions;

  /// Some layers of the encoder attend only within squares of so many tokens a side, from the top left. 0 for none.
  int window = 0;

  int feature_floats = 0;  ///< What the encoder gives for each token.
  std::vector<EncoderStage> stages;

  TokenId placeholder() const { return marks.placeholder.value_or(token); }
  TokenId embedded_token() const { return stand_in.value_or(token); }

  /// As `TileSpan::row_gap`.
  int row_gap() const { return marks.row_break.empty() ? 0 : 1; }

  /// The most tokens of one piece.
  int piece_tokens() const { return std::max(1024 / (merge * merge), 1); }

  /// The columns and rows of a tile's tokens.
  Extent grid(Extent tile) const { return {tile.width / patch / merge, tile.height / patch / merge}; }

  /// The blocks of a page of features, whose tokens follow one another across the blocks' ends.
  int feature_page_blocks(std::size_t block_bytes) const {
    return static_cast<int>(divide_up(sizeof(float) * kPageTokens * feature_floats, block_bytes));
  }

  /// The size of every tile, if they all have the same.
  std::optional<Extent> fixed_tile() const;

  /// No tile that the recipe makes has more.
  int most_tile_tokens() const;
};

/// In a scheduled sequence, each token of a tile is replaced by the name that the cache gives the tile.
constexpr bool is_tile_name(TokenId token) {
  return token < 0;
}

/// A token's place in its tile's grid.
struct GridCell {
  int row = 0;
  int column = 0;
};

/// One tile of an image, as consecutive tokens of a sequence: its grid, row by row.
///
/// With grid positions, a tile that starts at position `p` gives its token in row `r` and column `c` the place
/// (p, p + r, p + c), and the token after it stands at `p` plus the grid's longer side.
struct TileSpan {
  TokenRange tokens;
  Extent grid;
  std::array<std::uint8_t, 32> digest{};  ///< Of everything that its features depend on.

  /// Only the encoder looks into these.
  std::shared_ptr<const Image> image;
  int index = 0;

  /// So many tokens of text lie between two rows. They are among `tokens`, but keep their ids and take no features.
  int row_gap = 0;

  /// The tokens that have features.
  int cells() const { return tokens.size() - row_gap * (grid.height - 1); }

  /// For one of its tokens. Those of a gap lie to the right of the grid.
  GridCell cell_of(TokenIndex token) const {
    return {(token - tokens.begin) / (grid.width + row_gap), (token - tokens.begin) % (grid.width + row_gap)};
  }
  bool is_gap(TokenIndex token) const { return row_gap > 0 && cell_of(token).column >= grid.width; }

  /// The tokens of one row of the grid.
  TokenRange row(int number) const {
    const TokenIndex first = tokens.begin + number * (grid.width + row_gap);
    return {first, first + grid.width};
  }
};

}  // namespace quire
