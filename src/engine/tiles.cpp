#include "engine/tiles.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "cache/tile_names.h"

namespace quire {
namespace {

void check_tile_size(Extent size, int number, const Vision& vision) {
  const auto* tiled = std::get_if<TiledSizing>(&vision.recipe.sizing);
  if (tiled != nullptr && size != Extent{tiled->tile, tiled->tile}) {
    fail_field("images", "has tiles of {} x {} pixels in image {}, but the model takes {} x {}", size.width,
               size.height, number, tiled->tile, tiled->tile);
  }
  const int side = vision.patch * vision.merge;
  if (size.width <= 0 || size.height <= 0 ||
      (tiled == nullptr && (size.width % side != 0 || size.height % side != 0))) {
    fail_field("images", "has a tile of {} x {} pixels in image {}, but each side must be a positive multiple of {}",
               size.width, size.height, number, side);
  }
  if (vision.grid(size).pixels() > vision.most_tile_tokens()) {
    fail_field("images", "has a tile of {} tokens in image {}, but the model takes at most {}",
               vision.grid(size).pixels(), number, vision.most_tile_tokens());
  }
}

void check_image(const Image* image, int number, const Vision& vision) {
  if (image == nullptr) fail_field("images", "has a null for image {}", number);
  const ImageShape& shape = image->shape;
  check_tile_size(shape.tile, number, vision);
  const std::int64_t tiles = std::int64_t{shape.rows} * shape.columns + 1;
  if (shape.rows < 0 || shape.columns < 0 || std::ssize(image->tiles) != tiles) {
    fail_field("images", "has {} tiles in image {}, which is not an overview and {} x {} tiles", image->tiles.size(),
               number, shape.columns, shape.rows);
  }
  for (const Bitmap& tile : image->tiles) {
    if (tile.size != shape.tile || std::ssize(tile.rgb) != shape.tile.pixels() * 3) {
      fail_field("images", "has a tile of {} x {} pixels in {} bytes in image {}, whose tiles are {} x {}",
                 tile.size.width, tile.size.height, tile.rgb.size(), number, shape.tile.width, shape.tile.height);
    }
  }
  if (image->digest == TileDigest{}) fail_field("images", "has no digest for image {}", number);
}

TileDigest digest_of(const Image& image, int tile) {
  Hasher hasher;
  hasher.add(std::string(image.digest.begin(), image.digest.end()) + std::to_string(tile));
  TileDigest digest{};
  std::ranges::copy(hasher.finish(), digest.begin());
  return digest;
}

}  // namespace

std::vector<TileSpan> locate_tiles(const EngineRequest& request, const EngineInfo& info) {
  if (request.images.empty()) return {};
  if (!info.vision) fail_field("images", "is not empty, but this model ({}) reads only text", info.family);
  const Vision& vision = *info.vision;
  const std::vector<TokenId>& prompt = request.prompt;

  std::vector<TileSpan> tiles;
  auto next = prompt.begin();
  int number = 0;
  for (const std::shared_ptr<const Image>& image : request.images) {
    check_image(image.get(), ++number, vision);
    const Extent grid = vision.grid(image->shape.tile);
    const int tokens = static_cast<int>(grid.pixels());
    for (int tile = 0; tile < image->shape.tiles(); ++tile) {
      const auto first = std::find(next, prompt.end(), vision.token);
      next = std::find_if(first, first + std::min<std::ptrdiff_t>(tokens, prompt.end() - first),
                          [&](TokenId token) { return token != vision.token; });
      if (next - first < tokens) {
        fail_field("prompt", "has a run of {} image tokens (id {}) for tile {} of image {}, which needs {}",
                   next - first, vision.token, tile + 1, number, tokens);
      }
      const TokenIndex start(static_cast<int>(first - prompt.begin()));
      tiles.push_back({{start, start + tokens}, grid, digest_of(*image, tile), image, tile});
    }
  }
  if (const auto spare = std::count(next, prompt.end(), vision.token); spare > 0) {
    fail_field("prompt", "has {} more image tokens (id {}) than its images need", spare, vision.token);
  }
  return tiles;
}

}  // namespace quire
