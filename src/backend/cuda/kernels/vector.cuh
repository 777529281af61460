#pragma once

#include <cstdint>

#include "backend/cuda/kernels/device.cuh"

namespace quire::cuda {

using Word = std::uint32_t;

/// What one instruction loads or stores. Unlike CUDA's vectors, it can be indexed in an unrolled loop.
template <typename Element, int kCount>
struct alignas(sizeof(Element) * kCount) Vector {
  Element elements[kCount];

  QUIRE_DEVICE Element& operator[](int index) { return elements[index]; }
  QUIRE_DEVICE Element operator[](int index) const { return elements[index]; }
};

template <typename Integer>
QUIRE_DEVICE Integer lesser(Integer left, Integer right) {
  return left < right ? left : right;
}

template <typename Integer>
QUIRE_DEVICE Integer greater(Integer left, Integer right) {
  return left > right ? left : right;
}

/// Gives each lane the greatest value in its run of `kLanes`.
template <int kLanes = kWarpLanes, typename Integer>
QUIRE_DEVICE Integer greatest_of_lanes(Integer value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) value = greater(value, shuffle_xor(value, distance));
  return value;
}

}  // namespace quire::cuda
