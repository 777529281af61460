// What quantised heads and quantised latent rows share. Included once for each target.

#if defined(QUIRE_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CODES_INL_H
#undef QUIRE_CODES_INL_H
#else
#define QUIRE_CODES_INL_H
#endif

#include <algorithm>

#include "backend/cpu/simd/vector-inl.h"
#include "spec/kv_format.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// Multiplies by an orthogonal Hadamard matrix, which spreads a head's outlier channels over all of them. Queries get
/// the same as keys, so their dot products do not change; and the matrix is its own inverse, which restores the
/// outputs.
inline void spread_outliers(float* head, int dims) {
  const int size = dims & -dims;
  std::array<float, kMaxHeadDim> mixed;
  for (int start = 0; start < dims; start += size) {
    // The same sums and differences of neighbours, log2(size) times, make up the whole transform.
    float* part = head + start;
    for (int round = 1; round < size; round *= 2) {
      for (int pair = 0; pair < size / 2; ++pair) {
        mixed[pair] = part[2 * pair] + part[2 * pair + 1];
        mixed[size / 2 + pair] = part[2 * pair] - part[2 * pair + 1];
      }
      std::copy_n(mixed.begin(), size, part);
    }
  }
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int dim = 0; dim < dims; ++dim) head[dim] *= scale;
}

/// Writes a group's codes, and gives its f16 scale. The scale takes a sign, so that the largest element lands on the
/// lowest code, which has no opposite.
inline std::uint16_t quantize_group(const float* group, int size, int bits, std::uint8_t* codes) {
  const int lowest = -(1 << (bits - 1));
  Floats highs = hn::Zero(kFloats);
  Floats depths = hn::Zero(kFloats);
  for (int dim = 0; dim < size; dim += kLanes) {
    highs = hn::Max(highs, load(group + dim));
    depths = hn::Max(depths, hn::Neg(load(group + dim)));
  }
  const float high = largest_lane(highs);
  const float depth = std::abs(largest_lane(depths));
  const std::uint16_t scale = to_f16((high > depth ? high : -depth) / -128);
  const float inverse = from_f16(scale) == 0 ? 0 : lowest / (-128 * from_f16(scale));
  for (int dim = 0; dim < size; ++dim) codes[dim] = std::clamp(round_to_int(group[dim] * inverse), lowest, -lowest - 1);
  return scale;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
