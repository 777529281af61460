#include "scheduler/sequence.h"

#include <algorithm>

namespace quire {

Place Sequence::place_of(TokenIndex index, const Vision& vision) const {
  const std::vector<TileSpan>& tiles = cached.tiles;
  const auto tile = std::ranges::upper_bound(tiles, index, {}, [](auto& span) { return span.tokens.end; });
  const int shift = shifts_[tile - tiles.begin()];
  if (!vision.grid_positions || tile == tiles.end() || index < tile->tokens.begin) {
    const Position position(index.value() + shift);
    return {position, position, position};
  }
  const Position start(tile->tokens.begin.value() + shift);
  const GridCell cell = tile->cell_of(index);
  return {start, start + cell.row, start + cell.column};
}

}  // namespace quire
