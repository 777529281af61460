#pragma once

#include <string_view>

#include "spec/image.h"

namespace quire {

/// How stored pixels become upright: first the mirrorings, then the exchange of rows and columns.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  /// As Pillow has it: the tag of an EXIF block, with or without its `Exif` prefix; or else that of an XMP packet.
  /// Either may be empty or malformed. Without a tag from 2 to 8, the image is upright.
  static Orientation read(std::string_view exif, std::string_view xmp);

  bool is_upright() const { return !mirror_x && !mirror_y && !transpose; }

  Extent upright(Extent stored) const { return transpose ? Extent{stored.height, stored.width} : stored; }
  Bitmap upright(Bitmap stored) const;
};

}  // namespace quire
