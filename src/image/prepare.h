#pragma once

#include <cstddef>

#include "image/decode.h"
#include "spec/picture.h"

namespace quire {

/// The shape that `prepare_picture` gives an upright picture of `size`. Throws Error(bad_request), with no field, if a
/// native recipe meets one whose sides differ more than 200 times.
PictureShape picture_shape(Extent size, const ImageRecipe& recipe, Detail detail);

/// About the most that decoding and then preparing a picture hold at once, the result included. Throws as above.
std::size_t preparation_bytes(const ImageHeader& header, const ImageRecipe& recipe, Detail detail);

/// Scales a decoded picture and cuts it into views. Throws as above. Safe to call from any thread.
Picture prepare_picture(Bitmap bitmap, const ImageRecipe& recipe, Detail detail);

}  // namespace quire
