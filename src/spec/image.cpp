#include "spec/image.h"

#include "base/error.h"

namespace quire {

void write_patch(const Image& image, Patch patch, std::span<float> values) {
  const auto [tile, row, column, side] = patch;
  const Extent size = image.shape.tile;
  check(tile >= 0 && tile < std::ssize(image.tiles) && side > 0 && row >= 0 && row < size.height / side &&
            column >= 0 && column < size.width / side,
        "a patch lies outside its image");
  check(std::ssize(values) == 3 * side * side, "a patch and its buffer differ in size");

  // Scaling the mean and the deviation instead of the pixel rounds as transformers does.
  const auto full_scale = static_cast<float>(1 / image.normalization.rescale);
  float* value = values.data();
  for (int channel = 0; channel < 3; ++channel) {
    const float mean = image.normalization.mean[channel] * full_scale;
    const float deviation = image.normalization.deviation[channel] * full_scale;
    for (int y = 0; y < side; ++y) {
      const std::uint8_t* pixels = image.tiles[tile].at(column * side, row * side + y);
      for (int x = 0; x < side; ++x) *value++ = (static_cast<float>(pixels[3 * x + channel]) - mean) / deviation;
    }
  }
}

}  // namespace quire
