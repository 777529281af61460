#include "spec/picture.h"

#include "base/error.h"

namespace quire {

void write_patch(const Picture& picture, Patch patch, std::span<float> values) {
  const auto [view, row, column, side] = patch;
  const Extent size = picture.shape.view;
  check(view >= 0 && view < std::ssize(picture.views) && side > 0 && row >= 0 && row < size.height / side &&
            column >= 0 && column < size.width / side,
        "a patch lies outside its picture");
  check(std::ssize(values) == 3 * side * side, "a patch and its buffer differ in size");

  // Scaling the mean and the deviation instead of the pixel rounds as transformers does.
  const auto full_scale = static_cast<float>(1 / picture.normalization.rescale);
  float* value = values.data();
  for (int channel = 0; channel < 3; ++channel) {
    const float mean = picture.normalization.mean[channel] * full_scale;
    const float deviation = picture.normalization.deviation[channel] * full_scale;
    for (int y = 0; y < side; ++y) {
      const std::uint8_t* pixels = picture.views[view].at(column * side, row * side + y);
      for (int x = 0; x < side; ++x) *value++ = (static_cast<float>(pixels[3 * x + channel]) - mean) / deviation;
    }
  }
}

}  // namespace quire
