// Exact 8-bit dot products, which Highway 1.0.3 lacks. Included once for each target.
//
// Each 32-bit lane holds four bytes, and gains the sum of their four products. Activations are signed and within
// [-127, 127]. Weights are of three kinds, because the fastest instructions differ:
//
//     SignedDot     any signed byte
//     SmallDot      0 to 127
//     NibbleDot     0 to 15, for at most eight steps
//
// A sum runs `start`, `add` for each step, then `finish`. `correction` is the ActivationBlock's.

#if defined(QUIRE_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_DOT_INL_H
#undef QUIRE_DOT_INL_H
#else
#define QUIRE_DOT_INL_H
#endif

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// For instructions that multiply four pairs and add them to a 32-bit lane, or pairs of instructions that do.
struct SmallDot {
  using Weights = Ints;

  static HWY_INLINE Weights prepare(Ints weights) { return weights; }
  static HWY_INLINE Ints start(std::int32_t correction) { return hn::Set(kInts, correction); }
  static HWY_INLINE Ints finish(Ints sums, std::int32_t /*correction*/) { return sums; }

  // The two extensions are written as assembly, since Highway's targets do not enable their intrinsics.
  static HWY_INLINE Ints add(Ints sums, Weights weights, Ints activations) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(activations.raw));
#elif HWY_TARGET == HWY_AVX2
    sums = hn::Add(sums,
                   Ints{_mm256_madd_epi16(_mm256_maddubs_epi16(weights.raw, activations.raw), _mm256_set1_epi16(1))});
    asm("" : "+x"(sums.raw));  // Else the compiler defers the additions, and spills their operands.
#elif HWY_TARGET == HWY_NEON
    asm(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(weights.raw), "w"(activations.raw));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      sums.raw += static_cast<std::int8_t>(weights.raw >> shift) * static_cast<std::int8_t>(activations.raw >> shift);
    }
#endif
    return sums;
  }
};

#if HWY_TARGET == HWY_AVX3

struct SignedDot : SmallDot {
  static HWY_INLINE Weights prepare(Ints weights) { return hn::Xor(weights, Ints{_mm512_set1_epi8(-128)}); }
};

using NibbleDot = SmallDot;

#elif HWY_TARGET == HWY_AVX2

/// Offset weights would saturate the 16-bit pair sums, so their signs move to the activations.
struct SignedDot : SmallDot {
  struct Weights {
    Ints magnitudes;
    Ints signs;
  };

  static HWY_INLINE Weights prepare(Ints weights) { return {Ints{_mm256_abs_epi8(weights.raw)}, weights}; }
  static HWY_INLINE Ints start(std::int32_t /*correction*/) { return hn::Zero(kInts); }
  static HWY_INLINE Ints add(Ints sums, Weights weights, Ints activations) {
    return SmallDot::add(sums, weights.magnitudes, Ints{_mm256_sign_epi8(activations.raw, weights.signs.raw)});
  }
};

/// A whole block fits 16-bit lanes: 8 * 2 * 15 * 127 < 2^15.
struct NibbleDot : SmallDot {
  static HWY_INLINE Ints start(std::int32_t /*correction*/) { return hn::Zero(kInts); }
  static HWY_INLINE Ints add(Ints sums, Weights weights, Ints activations) {
    sums.raw = _mm256_add_epi16(sums.raw, _mm256_maddubs_epi16(weights.raw, activations.raw));
    asm("" : "+x"(sums.raw));
    return sums;
  }
  static HWY_INLINE Ints finish(Ints sums, std::int32_t correction) {
    return hn::Add(Ints{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(1))}, hn::Set(kInts, correction));
  }
};

#else

/// Here both sides are signed, so there is no offset to correct.
struct SignedDot : SmallDot {
  static HWY_INLINE Ints start(std::int32_t /*correction*/) { return hn::Zero(kInts); }
};

using NibbleDot = SmallDot;

#endif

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
