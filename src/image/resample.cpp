#include "image/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <span>
#include <vector>

#include "base/error.h"

namespace quire {
namespace {

/// The rows that are scaled together, and the bytes of one column of them: as many sums as stay in vector registers.
constexpr int kBandRows = 16;
constexpr int kBlockBytes = 3 * kBandRows;

/// sin(pi x) / (pi x) for x >= 0. A series, because the last bit of `std::sin` depends on the C library.
double sinc(double x) {
  if (x == 0) return 1;
  const double whole = std::round(x);
  const double angle = (x - whole) * std::numbers::pi;
  double series = 1;
  for (int power = 23; power > 1; power -= 2) series = 1 - series * angle * angle / (power * (power - 1));
  return (static_cast<int>(whole) % 2 == 0 ? angle : -angle) * series / (x * std::numbers::pi);
}

int radius_of(ResamplingFilter filter) {
  return filter == ResamplingFilter::lanczos ? 3 : filter == ResamplingFilter::bicubic ? 2 : 1;
}

double response(ResamplingFilter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == ResamplingFilter::lanczos) return sinc(x) * sinc(x / 3);
  if (filter == ResamplingFilter::bilinear) return 1 - x;
  // Catmull-Rom.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

/// The weights with which each new line along one axis blends a run of old lines.
class FilterWeights {
 public:
  FilterWeights(int from, int to, ResamplingFilter filter) {
    const double scale = static_cast<double>(from) / to;
    const double stretch = std::max(scale, 1.0);
    const double reach = radius_of(filter) * stretch;
    std::vector<double> exact;
    for (int line = 0; line < to; ++line) {
      const double centre = scale * (line + 0.5);
      const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
      const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
      runs_.push_back({first, end - first, exact.size()});
      double sum = 0;
      for (int old = first; old < end; ++old) {
        sum += exact.emplace_back(response(filter, (old - centre + 0.5) * (1 / stretch)));
      }
      for (double& weight : std::span(exact).last(end - first)) weight /= sum;
    }

    // As many fractional bits as the largest weight leaves in 16, and as a sum of pixels leaves in 32.
    const double largest = *std::ranges::max_element(exact);
    while (fraction_bits_ < 22 && std::lround(std::ldexp(largest, fraction_bits_ + 1)) < 1 << 15) ++fraction_bits_;
    weights_.reserve(exact.size());
    for (const double weight : exact) {
      weights_.push_back(static_cast<std::int16_t>(std::lround(std::ldexp(weight, fraction_bits_))));
    }
  }

  /// Writes `kBytes` of new line `line`. The same bytes of old line `n` are at `old + n * stride`.
  template <int kBytes>
  void blend(int line, const std::uint8_t* old, std::size_t stride, std::uint8_t* result) const {
    const Run run = runs_[line];
    const int bits = fraction_bits_;
    std::array<std::int32_t, kBytes> sums;
    sums.fill(1 << (bits - 1));
    for (int tap = 0; tap < run.count; ++tap) {
      const std::int16_t weight = weights_[run.weights + tap];
      const std::uint8_t* bytes = old + (run.first + tap) * stride;
      for (int at = 0; at < kBytes; ++at) sums[at] += weight * static_cast<std::int16_t>(bytes[at]);
    }
    for (int at = 0; at < kBytes; ++at) {
      result[at] = std::clamp<std::int16_t>(static_cast<std::int16_t>(sums[at] >> bits), 0, 255);
    }
  }

 private:
  struct Run {
    int first;
    int count;
    std::size_t weights;  ///< Where its own begin.
  };

  std::vector<Run> runs_;
  std::vector<std::int16_t> weights_;
  int fraction_bits_ = 0;
};

Bitmap scale_height(const Bitmap& source, int height, ResamplingFilter filter) {
  const FilterWeights weights(source.size.height, height, filter);
  Bitmap result = Bitmap::black({source.size.width, height});
  const std::size_t stride = static_cast<std::size_t>(source.size.width) * 3;
  for (int y = 0; y < height; ++y) {
    const std::uint8_t* old = source.rgb.data();
    std::uint8_t* row = result.at(0, y);
    std::size_t at = 0;
    for (; at + kBlockBytes <= stride; at += kBlockBytes) weights.blend<kBlockBytes>(y, old + at, stride, row + at);
    for (; at < stride; ++at) weights.blend<1>(y, old + at, stride, row + at);
  }
  return result;
}

/// Transposes a band of rows at a time, so that columns blend with the same long vectors as rows do.
Bitmap scale_width(const Bitmap& source, int width, ResamplingFilter filter) {
  const auto [old_width, height] = source.size;
  const FilterWeights weights(old_width, width, filter);
  Bitmap result = Bitmap::black({width, height});
  std::vector<std::uint8_t> columns(static_cast<std::size_t>(old_width) * kBlockBytes);
  for (int top = 0; top < height; top += kBandRows) {
    const int rows = std::min(kBandRows, height - top);
    const std::uint8_t* from = source.at(0, top);
    std::uint8_t* to = result.at(0, top);
    std::uint8_t* band = columns.data();
    for (std::ptrdiff_t x = 0; x < old_width; ++x) {
      for (std::ptrdiff_t y = 0; y < rows; ++y)
        std::memcpy(band + x * kBlockBytes + 3 * y, from + 3 * (y * old_width + x), 3);
    }
    for (int x = 0; x < width; ++x) {
      std::array<std::uint8_t, kBlockBytes> column;
      weights.blend<kBlockBytes>(x, band, kBlockBytes, column.data());
      for (std::ptrdiff_t y = 0; y < rows; ++y) std::memcpy(to + 3 * (y * width + x), column.data() + 3 * y, 3);
    }
  }
  return result;
}

}  // namespace

Bitmap resample(const Bitmap& source, Extent size, ResamplingFilter filter) {
  check(source.size.pixels() > 0 && size.width > 0 && size.height > 0, "a bitmap to scale has no pixels");
  if (size.width == source.size.width) {
    return size.height == source.size.height ? source : scale_height(source, size.height, filter);
  }
  Bitmap scaled = scale_width(source, size.width, filter);
  if (size.height == source.size.height) return scaled;
  return scale_height(scaled, size.height, filter);
}

}  // namespace quire
