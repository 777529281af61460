// Exact 8-bit dot products, which Highway 1.0.3 lacks. Included once for each target.
//
// Each 32-bit lane holds four bytes, and gains the sum of their four products. Activations are signed and within
// [-127, 127]. Weights are unsigned, and the fastest instructions depend on how large they can be.

#if defined(QUIRE_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_DOT_INL_H
#undef QUIRE_DOT_INL_H
#else
#define QUIRE_DOT_INL_H
#endif

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// A running sum of products with weights of at most `kLargest`. Its steps are numbered from 0, at compile time.
template <int kLargest>
struct Dot {
  /// What `prepare` takes from every weight, where no instruction multiplies a large unsigned byte exactly.
  static constexpr int kLowered = kLargest > 127 && HWY_TARGET != HWY_AVX3 ? 128 : 0;

  static HWY_INLINE Ints prepare(Ints weights) {
    return kLowered == 0 ? weights : hn::Xor(weights, hn::Set(kInts, ~0x7F7F7F7F));
  }

#if HWY_TARGET == HWY_AVX2
  /// The steps whose sums of pairs fit 16-bit lanes.
  static constexpr int kNarrowSteps = kLargest <= 15 ? 8 : kLargest <= 31 ? 4 : kLargest <= 63 ? 2 : 1;

  HWY_INLINE void add(int step, Ints weights, Ints activations) {
    // The instruction wants one side unsigned, so the signs of lowered weights move to the activations.
    const __m256i pairs = kLowered == 0 ? _mm256_maddubs_epi16(weights.raw, activations.raw)
                                        : _mm256_maddubs_epi16(_mm256_abs_epi8(weights.raw),
                                                               _mm256_sign_epi8(activations.raw, weights.raw));
    narrow.raw = step % kNarrowSteps == 0 ? pairs : _mm256_add_epi16(narrow.raw, pairs);
    asm("" : "+x"(narrow.raw));  // Else the compiler defers the additions, and spills their operands.
    if ((step + 1) % kNarrowSteps != 0) return;
    wide = step < kNarrowSteps ? widened() : hn::Add(wide, widened());
    asm("" : "+x"(wide.raw));
  }

  HWY_INLINE Ints total(int steps) const { return steps < kNarrowSteps ? widened() : wide; }
  HWY_INLINE Ints widened() const { return Ints{_mm256_madd_epi16(narrow.raw, _mm256_set1_epi16(1))}; }

  Ints narrow;
#else
  // The two extensions are written as assembly, since Highway's targets do not enable their intrinsics.
  HWY_INLINE void add(int step, Ints weights, Ints activations) {
    Ints sums = step == 0 ? hn::Zero(kInts) : wide;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(activations.raw));
#elif HWY_TARGET == HWY_NEON
    asm(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(weights.raw), "w"(activations.raw));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      sums.raw += static_cast<std::int8_t>(weights.raw >> shift) * static_cast<std::int8_t>(activations.raw >> shift);
    }
#endif
    wide = sums;
  }

  HWY_INLINE Ints total(int /*steps*/) const { return wide; }
#endif

  Ints wide;
};

/// Replaces each byte, which is below 16, by that entry of `table`.
HWY_INLINE Ints look_up(const std::array<std::uint8_t, 16>& table, Ints indices) {
#if HWY_TARGET == HWY_SCALAR
  std::int32_t entries = 0;
  for (int shift = 0; shift < 32; shift += 8) entries |= table[indices.raw >> shift & 0xF] << shift;
  return hn::Set(kInts, entries);
#else
  return hn::TableLookupBytes(hn::LoadDup128(hn::Repartition<std::uint8_t, decltype(kInts)>(), table.data()), indices);
#endif
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
