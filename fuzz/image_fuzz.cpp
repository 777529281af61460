// Any bytes, as an image file, must be refused or give the image that their header promised. As a URL, they must be
// refused or decoded; no host is allowed, so nothing is downloaded.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/utf8.h"
#include "chat/media/sources.h"
#include "image/prepare.h"

namespace quire {
namespace {

void try_as_image(std::string_view file) {
  constexpr ImageLimits kLimits{.max_pixels = 1 << 16};
  const ImageHeader header = read_image_header(file, kLimits);
  const Bitmap bitmap = decode_image(file, kLimits);
  check(bitmap.size == header.size && std::ssize(bitmap.rgb) == 3 * header.size.pixels(), "the header misled");

  const auto filter = static_cast<ResamplingFilter>(1 + file.size() % 3);
  const auto detail = static_cast<Detail>(file.size() / 3 % 3);
  for (const ImageRecipe& recipe :
       {ImageRecipe{TiledSizing{8, 30}, filter}, ImageRecipe{NativeSizing{4, 64, 900}, filter},
        ImageRecipe{FixedSizing{{12, 12}}, filter}, ImageRecipe{BoundedSizing{4, {30, 22}}, filter},
        ImageRecipe{BudgetSizing{4, 20}, filter}}) {
    const Image image = prepare_image(bitmap, recipe, detail);
    check(image.shape == image_shape(header.size, recipe, detail), "the shape differs from the header's");
    check(std::ssize(image.tiles) == image.shape.tiles(), "a tile is missing");
    for (const Bitmap& tile : image.tiles) check(tile.size == image.shape.tile, "a tile has another size");
  }
}

void try_as_url(std::string_view url) {
  constexpr std::size_t kMaxBytes = 1000;
  check(media::Sources({.max_bytes = kMaxBytes}).load(url).size() <= kMaxBytes, "a file passed the limit");
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  for (const auto attempt : {try_as_image, try_as_url}) {
    try {
      attempt({reinterpret_cast<const char*>(data), size});
    } catch (const Error& error) {
      check(error.kind() == ErrorKind::bad_request, "bad input is not a bad request");
      check(utf8::is_valid(error.what()), "an error message is not valid UTF-8");
    }
  }
  return 0;
}
