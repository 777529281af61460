#pragma once

#include <string_view>

#include "base/picture.h"

namespace quire {

/// How stored pixels become upright: first the mirrorings, then the exchange of rows and columns.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  /// Reads an EXIF block, with or without its `Exif` prefix. One that is empty or malformed means upright.
  static Orientation from_exif(std::string_view exif);

  bool is_upright() const { return !mirror_x && !mirror_y && !transpose; }

  Extent upright(Extent stored) const { return transpose ? Extent{stored.height, stored.width} : stored; }
  Bitmap upright(Bitmap stored) const;
};

}  // namespace quire
