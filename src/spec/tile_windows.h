#pragma once

#include <algorithm>

#include "spec/vision.h"

namespace quire {

/// The order in which an encoder keeps a tile's tokens and their features: window by window, and within a window row by
/// row. So attention within a window reads one run of keys.
///
/// Windows are squares that cover the grid from its top left, and are cut short at its edges.
class TileWindows {
 public:
  /// Some consecutive places in that order.
  struct Run {
    int first = 0;
    int count = 0;
  };

  /// With a `side` of 0, the whole grid is one window.
  constexpr TileWindows(Extent grid, int side)
      : grid_(grid), side_(side > 0 ? side : std::max(grid.width, grid.height)) {}

  constexpr GridCell cell_at(int place) const {
    const int top = place / (side_ * grid_.width) * side_;
    const int left = (place - top * grid_.width) / (side_ * height_from(top)) * side_;
    const int within = place - window_of({top, left}).first;
    return {top + within / width_from(left), left + within % width_from(left)};
  }

  constexpr Run window_of(GridCell cell) const {
    const int top = cell.row - cell.row % side_;
    const int left = cell.column - cell.column % side_;
    return {top * grid_.width + left * height_from(top), width_from(left) * height_from(top)};
  }

  constexpr int place_of(GridCell cell) const {
    const int left = cell.column - cell.column % side_;
    return window_of(cell).first + cell.row % side_ * width_from(left) + cell.column - left;
  }

 private:
  constexpr int width_from(int left) const { return std::min(side_, grid_.width - left); }
  constexpr int height_from(int top) const { return std::min(side_, grid_.height - top); }

  Extent grid_;
  int side_;
};

}  // namespace quire
