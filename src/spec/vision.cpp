#include "spec/vision.h"

namespace quire {

std::optional<Extent> Vision::fixed_tile() const {
  if (const auto* tiled = std::get_if<TiledSizing>(&recipe.sizing)) return Extent{tiled->tile, tiled->tile};
  if (const auto* fixed = std::get_if<FixedSizing>(&recipe.sizing)) return fixed->size;
  return std::nullopt;
}

int Vision::most_tile_tokens() const {
  if (const std::optional<Extent> tile = fixed_tile()) return static_cast<int>(grid(*tile).pixels());
  if (const auto* budget = std::get_if<BudgetSizing>(&recipe.sizing)) return budget->tokens;
  if (const auto* bounded = std::get_if<BoundedSizing>(&recipe.sizing)) {
    return divide_up(bounded->bounds.width, bounded->multiple) * divide_up(bounded->bounds.height, bounded->multiple);
  }
  // Rounding each side up to a whole token can overshoot the limits on pixels, most of all for a thin image.
  const auto& native = std::get<NativeSizing>(recipe.sizing);
  return static_cast<int>(2 * std::max(native.min_pixels, native.max_pixels) / patch / patch / merge / merge) + 256;
}

}  // namespace quire
