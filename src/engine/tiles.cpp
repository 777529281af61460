#include "engine/tiles.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "cache/tile_names.h"
#include "kv_transfer/tiers/keys.h"

namespace quire {
namespace {

void check_tile_size(Extent size, int number, const Vision& vision) {
  const std::optional<Extent> fixed = vision.fixed_tile();
  if (fixed && size != *fixed) {
    fail_field("images", "has tiles of {} x {} pixels in image {}, but the model takes {} x {}", size.width,
               size.height, number, fixed->width, fixed->height);
  }
  const int side = vision.patch * vision.merge;
  if (size.width <= 0 || size.height <= 0 || (!fixed && (size.width % side != 0 || size.height % side != 0))) {
    fail_field("images", "has a tile of {} x {} pixels in image {}, but each side must be a positive multiple of {}",
               size.width, size.height, number, side);
  }
  if (vision.grid(size).pixels() > vision.most_tile_tokens()) {
    fail_field("images", "has a tile of {} tokens in image {}, but the model takes at most {}",
               vision.grid(size).pixels(), number, vision.most_tile_tokens());
  }
  const auto [kind, positions] = vision.positions;
  if (kind == PatchPositions::Kind::axes && std::max(size.width, size.height) / vision.patch > positions) {
    fail_field("images", "has image {} at {} x {} pixels, but the model has positions for {} along a side; pad it",
               number, size.width, size.height, positions * vision.patch);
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

/// The tokens of the first tile in `prompt` from `start` on.
TokenRange find_tile(std::span<const TokenId> prompt, int start, Extent grid, const Vision& vision,
                     std::string_view name) {
  const int runs = vision.row_gap() == 0 ? 1 : grid.height;
  const auto length = static_cast<int>(grid.pixels() / runs);
  const auto is_text = [&](TokenId token) { return token != vision.token; };
  const auto first = std::find(prompt.begin() + start, prompt.end(), vision.token);
  auto next = first;
  for (int run = 0; run < runs; ++run) {
    if (run > 0 && (next == prompt.end() || !is_text(*next))) {
      fail_field("prompt", "has no token of text after row {} of {}, whose rows have {} tokens", run, name, length);
    }
    const auto from = run > 0 ? next + 1 : next;
    next = std::find_if(from, from + std::min<std::ptrdiff_t>(length, prompt.end() - from), is_text);
    if (next - from < length) {
      fail_field("prompt", "has a run of {} image tokens (id {}) for {}{}, which needs {}", next - from, vision.token,
                 runs > 1 ? "a row of " : "", name, length);
    }
  }
  return {TokenIndex(static_cast<int>(first - prompt.begin())), TokenIndex(static_cast<int>(next - prompt.begin()))};
}

}  // namespace

std::vector<TileSpan> locate_tiles(const EngineRequest& request, const EngineInfo& info) {
  if (request.images.empty()) return {};
  if (!info.vision) fail_field("images", "is not empty, but this model ({}) reads only text", info.family);
  const Vision& vision = *info.vision;
  const std::vector<TokenId>& prompt = request.prompt;

  std::vector<TileSpan> tiles;
  int next = 0;
  int number = 0;
  for (const std::shared_ptr<const Image>& image : request.images) {
    check_image(image.get(), ++number, vision);
    const Extent grid = vision.grid(image->shape.tile);
    for (int tile = 0; tile < image->shape.tiles(); ++tile) {
      const TokenRange tokens =
          find_tile(prompt, next, grid, vision, fmt::format("tile {} of image {}", tile + 1, number));
      tiles.push_back({tokens, grid, tiers::tile_digest(image->digest, tile), image, tile, vision.row_gap()});
      next = tokens.end.value();
    }
  }
  if (const auto spare = std::count(prompt.begin() + next, prompt.end(), vision.token); spare > 0) {
    fail_field("prompt", "has {} more image tokens (id {}) than its images need", spare, vision.token);
  }
  return tiles;
}

}  // namespace quire
