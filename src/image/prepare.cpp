#include "image/prepare.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/index.h"
#include "image/resample.h"

// The sizes here must equal those that the models were trained with, so they are computed in doubles, in the order
// that transformers uses, even where integers would be exact.

namespace quire {
namespace {

constexpr int kMaxScaledEdge = 4096;
constexpr int kMaxAspectRatio = 200;
constexpr std::int64_t kLowDetailPixels = 256 * 256;
constexpr int kLowDetailBudget = 70;  ///< The smallest that Gemma 4 was trained with.

/// The sizes that an image is scaled to in turn. Tiles, if there are any, are cut from the last.
struct Plan {
  std::vector<Extent> steps;
  ImageShape shape;
};

/// `size` with a longer side of `edge`. The other side is rounded down, then up to a multiple of `multiple`.
Extent with_longest_edge(Extent size, int edge, int multiple) {
  const double aspect = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const int other = std::max(round_up(static_cast<int>(wide ? edge / aspect : edge * aspect), multiple), 1);
  return wide ? Extent{edge, other} : Extent{other, edge};
}

Plan plan_for(Extent size, const TiledSizing& recipe, Detail detail) {
  const int tile = recipe.tile;
  check(tile > 0 && recipe.longest_edge > 0, "an image recipe lacks a size");
  Plan plan{.shape = {.tile = {tile, tile}}};
  Extent scaled = with_longest_edge(size, recipe.longest_edge, 2);
  if (recipe.longest_edge > kMaxScaledEdge) scaled = with_longest_edge(scaled, kMaxScaledEdge, 1);
  const int longest = std::max(scaled.width, scaled.height);

  if (detail == Detail::low || !recipe.split) {
    plan.steps = {scaled, plan.shape.tile};
    return plan;
  }
  const auto whole_tiles = [&](Extent any) { return Extent{round_up(any.width, tile), round_up(any.height, tile)}; };
  plan.steps = {scaled, whole_tiles(with_longest_edge(scaled, round_up(longest, tile), tile))};
  if (detail == Detail::automatic && whole_tiles(size).pixels() < plan.steps.back().pixels()) {
    plan.steps = {whole_tiles(size)};
  }
  if (const Extent grid = plan.steps.back(); grid != plan.shape.tile) {
    plan.shape.rows = grid.height / tile;
    plan.shape.columns = grid.width / tile;
  }
  return plan;
}

Plan lone_tile(Extent tile) {
  return {.steps = {tile}, .shape = {.tile = tile}};
}

/// `size` in whole multiples, of which each side has as many as `count` says for it.
Extent in_multiples(Extent size, int multiple, const auto& count) {
  return {static_cast<int>(count(size.width)) * multiple, static_cast<int>(count(size.height)) * multiple};
}

Extent shrunk_to(Extent size, int multiple, std::int64_t max_pixels) {
  const double shrink = std::sqrt(static_cast<double>(size.pixels()) / static_cast<double>(max_pixels));
  return in_multiples(size, multiple, [&](double side) { return std::max(std::floor(side / shrink / multiple), 1.0); });
}

Plan plan_for(Extent size, NativeSizing recipe, Detail detail) {
  const int multiple = recipe.multiple;
  check(multiple > 0 && recipe.min_pixels > 0 && recipe.max_pixels > 0, "an image recipe lacks a size");
  if (std::max(size.width, size.height) > std::int64_t{kMaxAspectRatio} * std::min(size.width, size.height)) {
    fail(ErrorKind::bad_request,
         "the image is {} x {} pixels, and this model takes none with one side more than {} "
         "times the other; crop or pad it",
         size.width, size.height, kMaxAspectRatio);
  }
  if (detail == Detail::low) {
    recipe.min_pixels = std::min(recipe.min_pixels, kLowDetailPixels);
    recipe.max_pixels = std::min(recipe.max_pixels, kLowDetailPixels);
  }

  // Halves go to even.
  Extent tile = in_multiples(size, multiple, [&](double side) { return std::nearbyint(side / multiple); });
  if (tile.pixels() > recipe.max_pixels) {
    tile = shrunk_to(size, multiple, recipe.max_pixels);
  } else if (tile.pixels() < recipe.min_pixels) {
    const double grow = std::sqrt(static_cast<double>(recipe.min_pixels) / static_cast<double>(size.pixels()));
    tile = in_multiples(size, multiple, [&](double side) { return std::ceil(side * grow / multiple); });
  }
  return lone_tile(tile);
}

Plan plan_for(Extent /*size*/, const FixedSizing& recipe, Detail /*detail*/) {
  check(recipe.size.pixels() > 0, "an image recipe lacks a size");
  return lone_tile(recipe.size);
}

Plan plan_for(Extent size, BoundedSizing recipe, Detail detail) {
  const int multiple = recipe.multiple;
  check(multiple > 0 && recipe.bounds.pixels() > 0, "an image recipe lacks a size");
  if (detail == Detail::low) recipe.max_pixels = std::min(recipe.max_pixels, kLowDetailPixels);
  const double shrink = std::max({static_cast<double>(size.width) / recipe.bounds.width,
                                  static_cast<double>(size.height) / recipe.bounds.height, 1.0});
  const Extent tile = in_multiples(
      size, multiple, [&](double side) { return std::max(std::ceil(std::floor(side / shrink) / multiple), 1.0); });
  return lone_tile(tile.pixels() > recipe.max_pixels ? shrunk_to(tile, multiple, recipe.max_pixels) : tile);
}

Plan plan_for(Extent size, BudgetSizing recipe, Detail detail) {
  const int multiple = recipe.multiple;
  check(multiple > 0 && recipe.tokens > 0, "an image recipe lacks a size");
  if (detail == Detail::low) recipe.tokens = std::min(recipe.tokens, kLowDetailBudget);
  const double scale = std::sqrt(1.0 * recipe.tokens * multiple * multiple / static_cast<double>(size.pixels()));
  const Extent tile = in_multiples(size, multiple, [&](double side) { return std::floor(scale * side / multiple); });
  if (tile.pixels() > 0) return lone_tile(tile);

  // The image is too thin for one row, or for one column.
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  const int length = std::min(longer / shorter, recipe.tokens) * multiple;
  return lone_tile(size.width > size.height ? Extent{length, multiple} : Extent{multiple, length});
}

Plan make_plan(Extent size, const ImageRecipe& recipe, Detail detail) {
  check(size.width > 0 && size.height > 0, "an image has no pixels");
  return std::visit([&](const auto& sizing) { return plan_for(size, sizing, detail); }, recipe.sizing);
}

/// What `resample` holds beside its source: the bitmap between the passes, the result, and tables for each line.
std::size_t resampling_bytes(Extent from, Extent to) {
  constexpr std::size_t kBytesPerLine = 256;
  return 3 * (Extent{to.width, from.height}.pixels() + to.pixels()) +
         kBytesPerLine * std::max({from.width, from.height, to.width, to.height});
}

Bitmap crop(const Bitmap& source, int left, int top, Extent size) {
  Bitmap part = Bitmap::black(size);
  for (int y = 0; y < size.height; ++y) std::copy_n(source.at(left, top + y), size.width * 3, part.at(0, y));
  return part;
}

std::array<std::uint8_t, 32> digest_of(const Image& image) {
  const ImageShape& shape = image.shape;
  const PixelNormalization& normalization = image.normalization;
  Hasher hasher;
  hasher.add(fmt::format("{} {} {} {} {:a}\n", shape.tile.width, shape.tile.height, shape.rows, shape.columns,
                         normalization.rescale));
  for (int channel = 0; channel < 3; ++channel) {
    hasher.add(fmt::format("{:a} {:a}\n", normalization.mean[channel], normalization.deviation[channel]));
  }
  for (const Bitmap& tile : image.tiles) {
    hasher.add({reinterpret_cast<const char*>(tile.rgb.data()), tile.rgb.size()});
  }
  std::array<std::uint8_t, 32> digest{};
  std::ranges::copy(hasher.finish(), digest.begin());
  return digest;
}

}  // namespace

ImageShape image_shape(Extent size, const ImageRecipe& recipe, Detail detail) {
  return make_plan(size, recipe, detail).shape;
}

std::size_t preparation_bytes(const ImageHeader& header, const ImageRecipe& recipe, Detail detail) {
  const Plan plan = make_plan(header.size, recipe, detail);
  std::size_t peak = header.decoding_bytes;
  Extent size = header.size;
  std::size_t held = 4 * size.pixels();  // The decoded vector may have had room for alpha.
  for (const Extent step : plan.steps) {
    if (step == size) continue;
    peak = std::max(peak, held + resampling_bytes(size, step));
    size = step;
    held = 3 * size.pixels();
  }
  return std::max(peak,
                  held + plan.shape.bytes() + (plan.shape.rows > 0 ? resampling_bytes(size, plan.shape.tile) : 0));
}

Image prepare_image(Bitmap bitmap, const ImageRecipe& recipe, Detail detail) {
  const Plan plan = make_plan(bitmap.size, recipe, detail);
  for (const Extent step : plan.steps) {
    if (step != bitmap.size) bitmap = resample(bitmap, step, recipe.filter);
  }

  Image image{.shape = plan.shape, .normalization = recipe.normalization};
  const Extent tile = plan.shape.tile;
  for (int row = 0; row < plan.shape.rows; ++row) {
    for (int column = 0; column < plan.shape.columns; ++column) {
      image.tiles.push_back(crop(bitmap, column * tile.width, row * tile.height, tile));
    }
  }
  image.tiles.push_back(bitmap.size == tile ? std::move(bitmap) : resample(bitmap, tile, recipe.filter));
  image.tiles.back().rgb.shrink_to_fit();  // So that `ImageShape::bytes` is what the image holds.
  image.digest = digest_of(image);
  return image;
}

}  // namespace quire
