#pragma once

#include <cstddef>

#include "image/decode.h"
#include "spec/image.h"

namespace quire {

/// The shape that `prepare_image` gives an upright image of `size`. Throws Error(bad_request), with no field, if a
/// native recipe meets one whose sides differ more than 200 times.
ImageShape image_shape(Extent size, const ImageRecipe& recipe, Detail detail);

/// About the most that decoding and then preparing an image hold at once, the result included. Throws as above.
std::size_t preparation_bytes(const ImageHeader& header, const ImageRecipe& recipe, Detail detail);

/// Scales a decoded image and cuts it into tiles. Throws as above. Safe to call from any thread.
Image prepare_image(Bitmap bitmap, const ImageRecipe& recipe, Detail detail);

}  // namespace quire
