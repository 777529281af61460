#pragma once

#include <cstdint>

#include "backend/cuda/kernels/device.cuh"

namespace quire::cuda {

/// Four consecutive values, which one access moves. It stays in registers as long as loops over it are unrolled.
template <typename Value>
struct QuadOf {
  Value values[4];

  QUIRE_DEVICE Value& operator[](int at) { return values[at]; }
  QUIRE_DEVICE Value operator[](int at) const { return values[at]; }
};

using Quad = QuadOf<float>;
using IntQuad = QuadOf<int>;

// At an address that is aligned to 16 bytes.

QUIRE_DEVICE Quad load_quad(const float* from) {
  const auto quad = load<float4>(from);
  return {{quad.x, quad.y, quad.z, quad.w}};
}

QUIRE_DEVICE IntQuad load_quad(const int* from) {
  const auto quad = load<int4>(from);
  return {{quad.x, quad.y, quad.z, quad.w}};
}

QUIRE_DEVICE void store_quad(float* to, Quad quad) {
  store(to, float4{quad[0], quad[1], quad[2], quad[3]});
}

// At any address, and only the first `count` values, which may be all or none. The others are loaded as 0.

QUIRE_DEVICE bool is_whole_quad(const float* address, int count) {
  return count >= 4 && reinterpret_cast<std::uintptr_t>(address) % sizeof(Quad) == 0;
}

QUIRE_DEVICE Quad load_some(const float* from, int count) {
  if (is_whole_quad(from, count)) return load_quad(from);
  Quad quad;
#pragma unroll
  for (int at = 0; at < 4; ++at) quad[at] = at < count ? from[at] : 0;
  return quad;
}

QUIRE_DEVICE void store_some(float* to, Quad quad, int count) {
  if (is_whole_quad(to, count)) return store_quad(to, quad);
#pragma unroll
  for (int at = 0; at < 4; ++at) {
    if (at < count) to[at] = quad[at];
  }
}

}  // namespace quire::cuda
