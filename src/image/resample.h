#pragma once

#include "spec/image.h"

namespace quire {

/// Scales a bitmap to `size`, with antialiasing. Every byte equals what torchvision gives for 8-bit pixels on a CPU,
/// and is the same on every machine. Rows are scaled first, so a bitmap of the new width and old height exists
/// meanwhile.
Bitmap resample(const Bitmap& source, Extent size, ResamplingFilter filter);

}  // namespace quire
