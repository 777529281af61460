// Float operations that give the same bits at every vector width. Included once for each target.

#if defined(QUIRE_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_VECTOR_INL_H
#undef QUIRE_VECTOR_INL_H
#else
#define QUIRE_VECTOR_INL_H
#endif

#include <array>
#include <cmath>
#include <cstdint>

#include <hwy/highway.h>

#include "base/half.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<std::int32_t> kInts;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;

HWY_INLINE Floats splat(float value) {
  return hn::Set(kFloats, value);
}

HWY_INLINE Floats load(const float* from) {
  return hn::LoadU(kFloats, from);
}

HWY_INLINE void store(Floats values, float* to) {
  hn::StoreU(values, kFloats, to);
}

/// a * b + c, rounded once. Highway's portable MulAdd rounds twice.
HWY_INLINE Floats fma(Floats a, Floats b, Floats c) {
#if HWY_TARGET == HWY_SCALAR
  return splat(std::fma(a.raw, b.raw, c.raw));
#else
  return hn::MulAdd(a, b, c);
#endif
}

template <typename Narrow>
HWY_INLINE auto load_narrow(const std::byte* from) {
  return hn::LoadU(hn::Rebind<Narrow, decltype(kFloats)>(), reinterpret_cast<const Narrow*>(from));
}

HWY_INLINE Floats load_f16(const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
  return splat(from_f16(load_narrow<std::uint16_t>(from).raw));
#else
  return hn::PromoteTo(kFloats, load_narrow<hwy::float16_t>(from));
#endif
}

HWY_INLINE Floats load_bf16(const std::byte* from) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kInts, load_narrow<std::uint16_t>(from))));
}

HWY_INLINE Floats load_i8(const std::byte* from) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load_narrow<std::int8_t>(from)));
}

/// As `to_f16`.
HWY_INLINE void store_f16(Floats values, std::uint16_t* to) {
#if HWY_TARGET == HWY_SCALAR
  *to = to_f16(values.raw);
#else
  const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
  const Floats clamped = hn::Max(splat(-kLargestF16), hn::Min(splat(kLargestF16), values));
  hn::StoreU(hn::DemoteTo(halves, clamped), halves, reinterpret_cast<hwy::float16_t*>(to));
#endif
}

/// Adding this leaves a float's nearest integer in its low bits.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Ints rounded_bits(Floats plus_rounder) {
  return hn::Sub(hn::BitCast(kInts, plus_rounder), hn::BitCast(kInts, splat(kRounder)));
}

/// e^x within 2 ulp. It is 0 below -87, and stops growing at 87.
HWY_INLINE Floats exp(Floats x) {
  const Floats clamped = hn::Min(splat(87), x);
  const Floats shifted = fma(clamped, splat(0x1.715476p0F), splat(kRounder));
  const Floats power = hn::Sub(shifted, splat(kRounder));
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest = fma(power, splat(-0x1.7f7d1cp-20F), fma(power, splat(-0x1.62e4p-1F), clamped));
  Floats series = splat(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = fma(series, rest, splat(term));
  }
  const Ints two_to_power = hn::ShiftLeft<23>(hn::Add(rounded_bits(shifted), hn::Set(kInts, 127)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, hn::BitCast(kFloats, two_to_power)));
}

HWY_INLINE float exp(float x) {
  return hn::GetLane(exp(splat(x)));
}

HWY_INLINE float largest_lane(Floats values) {
  return hn::GetLane(hn::MaxOfLanes(kFloats, values));
}

/// A long sum is kept as 16 running sums, whatever the vector's width: element `i` goes to sum `i % 16`.
struct LaneSums {
  static constexpr int kCount = 16;
  static constexpr int kVectors = kCount / kLanes;

  Floats vectors[kVectors];

  HWY_INLINE LaneSums() {
    for (Floats& vector : vectors) vector = hn::Zero(kFloats);
  }

  HWY_INLINE float total() const {
    std::array<float, kCount> sums;
    for (int vector = 0; vector < kVectors; ++vector) store(vectors[vector], &sums[vector * kLanes]);
    for (int half = kCount / 2; half > 0; half /= 2) {
      for (int at = 0; at < half; ++at) sums[at] += sums[at + half];
    }
    return sums[0];
  }
};

inline constexpr int kLineBytes = 64;

/// Asks for a cache line in the second-level cache. The address need not be mapped.
HWY_INLINE void prefetch(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
}

/// The same for the first level.
HWY_INLINE void prefetch_near(const void* line) {
  __builtin_prefetch(line, 0, 3);
}

/// AMD's cores read a stream fastest if it goes straight to the first level. Intel's can have only a few such requests
/// open.
HWY_INLINE bool streams_near() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// For each `bytes` of a stream that is read once.
HWY_INLINE void prefetch_stream(const std::byte* from, int bytes, bool near) {
  for (int at = 0; near && at < bytes; at += kLineBytes) prefetch_near(from + 8192 + at);
  for (int at = 0; !near && at < bytes; at += kLineBytes) prefetch(from + 2560 + at);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
