#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "spec/image.h"

namespace quire {

struct ImageLimits {
  std::int64_t max_pixels = std::int64_t{1} << 26;  ///< Admits a phone's 64-megapixel photo.
  int max_side = 65'535;
  int max_scans = 100;  ///< Of a JPEG. Each may cost a pass over the whole image for a few bytes of file.
};

struct ImageHeader {
  Extent size;                     ///< Once upright.
  std::size_t decoding_bytes = 0;  ///< About the most that `decode_image` holds at once, its result included.
};

/// Describes a JPEG, PNG, WebP or GIF file, known by its content, without decoding or allocating for its pixels. Throws
/// Error(bad_request), with no field, for another format, a file that is cut short, and one past the limits.
ImageHeader read_image_header(std::string_view file, const ImageLimits& limits = {});

/// The image, of the size that `read_image_header` gives: upright, flattened on white, and the first frame if it is
/// animated. Colour profiles are ignored. Throws as `read_image_header` does, and for damaged pixel data.
Bitmap decode_image(std::string_view file, const ImageLimits& limits = {});

}  // namespace quire
