#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "spec/attention_span.h"
#include "spec/image.h"

namespace quire {

/// An encoder runs as a series of stages. Each goes over all of a tile's tokens, in pieces of any size, before the next
/// starts. Its cost is counted in multiplications.
struct EncoderStage {
  double per_token = 0;
  double per_pair = 0;  ///< More, for each of the tile's tokens.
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

  int feature_floats = 0;  ///< What the encoder gives for each token.
  std::vector<EncoderStage> stages;

  /// The most tokens of one piece.
  int piece_tokens() const { return std::max(1024 / (merge * merge), 1); }

  /// The columns and rows of a tile's tokens.
  Extent grid(Extent tile) const { return {tile.width / patch / merge, tile.height / patch / merge}; }

  /// The blocks of a page of features, whose tokens follow one another across the blocks' ends.
  int feature_page_blocks(std::size_t block_bytes) const {
    return static_cast<int>(divide_up(sizeof(float) * kPageTokens * feature_floats, block_bytes));
  }

  /// No tile that the recipe makes has more.
  int most_tile_tokens() const {
    const auto* tiled = std::get_if<TiledSizing>(&recipe.sizing);
    if (tiled != nullptr) return static_cast<int>(grid({tiled->tile, tiled->tile}).pixels());
    // Rounding each side up to a whole token can overshoot the limits on pixels, most of all for a thin image.
    const NativeSizing* native = std::get_if<NativeSizing>(&recipe.sizing);
    return static_cast<int>(2 * std::max(native->min_pixels, native->max_pixels) / patch / patch / merge / merge) + 256;
  }
};

/// In a scheduled sequence, each token of a tile is replaced by the name that the cache gives the tile.
constexpr bool is_tile_name(TokenId token) {
  return token < 0;
}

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
};

}  // namespace quire
