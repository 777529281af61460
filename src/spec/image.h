#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <variant>
#include <vector>

namespace quire {

/// A size in pixels.
struct Extent {
  int width = 0;
  int height = 0;

  constexpr std::int64_t pixels() const { return std::int64_t{width} * height; }

  bool operator==(const Extent&) const = default;
};

/// The values are Pillow's, which `resample` in preprocessor_config.json holds.
enum class ResamplingFilter { lanczos = 1, bilinear = 2, bicubic = 3 };

/// An 8-bit value `v` of a channel reaches the encoder as (v * rescale - mean) / deviation.
struct PixelNormalization {
  double rescale = 1.0 / 255;
  std::array<float, 3> mean{0.5f, 0.5f, 0.5f};
  std::array<float, 3> deviation{0.5f, 0.5f, 0.5f};
};

/// The image is scaled so that its longer side is `longest_edge`, stretched to a grid of square tiles, and cut. An
/// overview of the whole, the size of one tile, follows them.
struct TiledSizing {
  int tile = 0;          ///< A tile's side.
  int longest_edge = 0;  ///< Before the stretch.
  bool split = true;     ///< Without it there is only the overview, at any detail.
};

/// One tile, as near to the image's own size as these allow.
struct NativeSizing {
  int multiple = 0;  ///< Divides both sides: a patch's side times the patches that merge along it.
  std::int64_t min_pixels = 0;
  std::int64_t max_pixels = 0;
};

/// One tile of this size, whatever the image's proportions.
struct FixedSizing {
  Extent size;
};

/// One tile. An image that does not fit into `bounds` is scaled down, and then each side is rounded up.
struct BoundedSizing {
  int multiple = 0;
  Extent bounds;
  std::int64_t max_pixels = std::numeric_limits<std::int64_t>::max();  ///< No model has this limit, but a user may.
};

/// One tile in the image's proportions, scaled up or down to fill as much of a budget of tokens as it can.
struct BudgetSizing {
  int multiple = 0;
  int tokens = 0;
};

/// How a model wants its images. `models` fills it in, with every size positive, and `image` runs it.
struct ImageRecipe {
  std::variant<TiledSizing, NativeSizing, FixedSizing, BoundedSizing, BudgetSizing> sizing;
  ResamplingFilter filter = ResamplingFilter::bicubic;
  PixelNormalization normalization;
};

/// How much of an image a request wants the model to see.
enum class Detail {
  low,        ///< One tile, or about 256 x 256 pixels' worth of patches.
  high,       ///< The model's own preprocessing.
  automatic,  ///< As `high`, but a small image is not enlarged into more tiles than its own pixels fill.
};

/// A tile is what an encoder sees at once: a square of a grid, the overview, or a whole image at its native size.
///
/// The shapes of an image's tiles. They follow from its size alone, so its tokens can be counted before it is decoded.
struct ImageShape {
  Extent tile;   ///< Of every tile.
  int rows = 0;  ///< The grid of tiles. Both are 0 for a lone tile.
  int columns = 0;

  constexpr int tiles() const { return rows * columns + 1; }

  /// What the tiles' pixels take together.
  constexpr std::size_t bytes() const { return static_cast<std::size_t>(tile.pixels()) * 3 * tiles(); }

  bool operator==(const ImageShape&) const = default;
};

/// 8-bit pixels, row by row from the top, with no padding.
struct Bitmap {
  Extent size;
  std::vector<std::uint8_t> rgb;  ///< [height][width][3]

  static Bitmap black(Extent size) { return {size, std::vector<std::uint8_t>(size.pixels() * 3)}; }

  std::uint8_t* at(int x, int y) { return rgb.data() + (std::int64_t{y} * size.width + x) * 3; }
  const std::uint8_t* at(int x, int y) const { return rgb.data() + (std::int64_t{y} * size.width + x) * 3; }

  bool operator==(const Bitmap&) const = default;
};

/// An image that is ready for an encoder, but for `write_patch`.
struct Image {
  ImageShape shape;
  std::vector<Bitmap> tiles;  ///< The grid row by row, then the overview; or a lone tile.
  PixelNormalization normalization;

  /// SHA-256 of all the above, which is all that an encoder sees.
  std::array<std::uint8_t, 32> digest{};
};

/// A square of one tile. `row` and `column` count such squares from the tile's top left.
struct Patch {
  int tile = 0;
  int row = 0;
  int column = 0;
  int side = 0;  ///< In pixels.
};

/// Writes a patch's normalised values as [channel][y][x]. `values` has room for exactly those.
void write_patch(const Image& image, Patch patch, std::span<float> values);

}  // namespace quire
