#include "engine/views.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "cache/tile_names.h"

namespace quire {
namespace {

void check_view_size(Extent size, int number, const Vision& vision) {
  const auto* tiled = std::get_if<TiledSizing>(&vision.recipe.sizing);
  if (tiled != nullptr && size != Extent{tiled->tile, tiled->tile}) {
    fail_field("pictures", "has views of {} x {} pixels in picture {}, but the model takes tiles of {} x {}",
               size.width, size.height, number, tiled->tile, tiled->tile);
  }
  const int side = vision.patch * vision.merge;
  if (size.width <= 0 || size.height <= 0 ||
      (tiled == nullptr && (size.width % side != 0 || size.height % side != 0))) {
    fail_field("pictures",
               "has a view of {} x {} pixels in picture {}, but each side must be a positive multiple of {}",
               size.width, size.height, number, side);
  }
  if (vision.grid(size).pixels() > vision.most_view_tokens()) {
    fail_field("pictures", "has a view of {} tokens in picture {}, but the model takes at most {}",
               vision.grid(size).pixels(), number, vision.most_view_tokens());
  }
}

void check_picture(const Picture* picture, int number, const Vision& vision) {
  if (picture == nullptr) fail_field("pictures", "has a null for picture {}", number);
  const PictureShape& shape = picture->shape;
  check_view_size(shape.view, number, vision);
  const std::int64_t views = std::int64_t{shape.rows} * shape.columns + 1;
  if (shape.rows < 0 || shape.columns < 0 || std::ssize(picture->views) != views) {
    fail_field("pictures", "has {} views in picture {}, which is not an overview and {} x {} tiles",
               picture->views.size(), number, shape.columns, shape.rows);
  }
  for (const Bitmap& view : picture->views) {
    if (view.size != shape.view || std::ssize(view.rgb) != shape.view.pixels() * 3) {
      fail_field("pictures", "has a view of {} x {} pixels in {} bytes in picture {}, whose views are {} x {}",
                 view.size.width, view.size.height, view.rgb.size(), number, shape.view.width, shape.view.height);
    }
  }
  if (picture->digest == TileDigest{}) fail_field("pictures", "has no digest for picture {}", number);
}

TileDigest digest_of(const Picture& picture, int view) {
  Hasher hasher;
  hasher.add(std::string(picture.digest.begin(), picture.digest.end()) + std::to_string(view));
  TileDigest digest{};
  std::ranges::copy(hasher.finish(), digest.begin());
  return digest;
}

}  // namespace

std::vector<ViewSpan> locate_views(const Request& request, const EngineInfo& info) {
  if (request.pictures.empty()) return {};
  if (!info.vision) fail_field("pictures", "is not empty, but this model ({}) reads only text", info.family);
  const Vision& vision = *info.vision;
  const std::vector<TokenId>& prompt = request.prompt;

  std::vector<ViewSpan> views;
  auto next = prompt.begin();
  int number = 0;
  for (const std::shared_ptr<const Picture>& picture : request.pictures) {
    check_picture(picture.get(), ++number, vision);
    const Extent grid = vision.grid(picture->shape.view);
    const int tokens = static_cast<int>(grid.pixels());
    for (int view = 0; view < picture->shape.views(); ++view) {
      const auto first = std::find(next, prompt.end(), vision.token);
      next = std::find_if(first, first + std::min<std::ptrdiff_t>(tokens, prompt.end() - first),
                          [&](TokenId token) { return token != vision.token; });
      if (next - first < tokens) {
        fail_field("prompt", "has a run of {} picture tokens (id {}) for view {} of picture {}, which needs {}",
                   next - first, vision.token, view + 1, number, tokens);
      }
      const TokenIndex start(static_cast<int>(first - prompt.begin()));
      views.push_back({{start, start + tokens}, grid, digest_of(*picture, view), picture, view});
    }
  }
  if (const auto spare = std::count(next, prompt.end(), vision.token); spare > 0) {
    fail_field("prompt", "has {} more picture tokens (id {}) than its pictures need", spare, vision.token);
  }
  return views;
}

}  // namespace quire
