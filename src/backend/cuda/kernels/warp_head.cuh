#pragma once

#include "backend/cuda/kernels/math.cuh"
#include "spec/kv_format.h"

namespace quire::cuda {

/// A head, or one part of a latent row, in the registers of a warp: each lane has every 32nd dimension. The whole warp
/// calls each function.
class WarpHead {
 public:
  /// `source(dim)` is asked for the first `width` of the `dims`. The others are zeros.
  template <typename Source>
  QUIRE_DEVICE WarpHead(int width, int dims, const Source& source) : dims_(dims) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int dim = run * kWarpLanes + lane_index();
      values_[run] = dim < width ? source(dim) : 0;
    }
  }

  /// Calls `body(dim, value)` in all lanes at once, so up to 16 of them come with a `dim` that is past the last.
  template <typename Body>
  QUIRE_DEVICE void for_each(const Body& body) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run * kWarpLanes >= dims_) break;
      body(run * kWarpLanes + lane_index(), values_[run]);
    }
  }

  QUIRE_DEVICE void scale(float factor) {
    for_each([&](int /*dim*/, float& value) { value *= factor; });
  }

  /// The CPU's Hadamard transform. Its rounds pair dimensions 1, 2, 4 and so on apart.
  QUIRE_DEVICE void spread_outliers() {
    const int size = dims_ & -dims_;
    for_each([&](int dim, float& value) {
#pragma unroll
      for (int apart = 1; apart < kWarpLanes; apart *= 2) {
        const float other = shuffle_xor(value, apart);
        if (apart < size) value = (dim & apart) == 0 ? value + other : other - value;
      }
    });
#pragma unroll
    for (int apart = 1; apart < kRuns; apart *= 2) {
      if (apart * kWarpLanes >= size) break;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if ((run & apart) != 0) continue;
        const float first = values_[run];
        values_[run] = first + values_[run | apart];
        values_[run | apart] = first - values_[run | apart];
      }
    }
    scale(1 / sqrt_rn(static_cast<float>(size)));
  }

 private:
  static constexpr int kRuns = kMaxHeadDim / kWarpLanes;

  float values_[kRuns];
  int dims_;
};

}  // namespace quire::cuda
