#include "spec/tile_windows.h"

#include <vector>

#include <gtest/gtest.h>

namespace quire {
namespace {

/// Each place's cell, numbered row by row.
std::vector<int> cells_in_order(Extent grid, int side) {
  const TileWindows order(grid, side);
  std::vector<int> cells;
  for (int place = 0; place < grid.pixels(); ++place) {
    const GridCell cell = order.cell_at(place);
    EXPECT_EQ(order.place_of(cell), place);
    cells.push_back(cell.row * grid.width + cell.column);
  }
  return cells;
}

TEST(TileWindows, GoWindowByWindowAndAreCutShortAtTheEdges) {
  EXPECT_EQ(cells_in_order({5, 3}, 2), (std::vector{0, 1, 5, 6, 2, 3, 7, 8, 4, 9, 10, 11, 12, 13, 14}));
  const TileWindows::Run right = TileWindows({5, 3}, 2).window_of({1, 4});
  EXPECT_EQ(right.first, 8);
  EXPECT_EQ(right.count, 2);
}

TEST(TileWindows, KeepTheGridsOrderIfOneWindowHasItAll) {
  for (const int side : {0, 3, 9}) EXPECT_EQ(cells_in_order({2, 3}, side), (std::vector{0, 1, 2, 3, 4, 5}));
}

}  // namespace
}  // namespace quire
