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

/// Whether the processor adds four products in one instruction, or only makes 16-bit sums of two. With `eights` it can
/// also multiply two rows by two tokens, over eight columns.
enum class Summing { fours, pairs, eights };

/// What is taken from every weight, where no instruction multiplies a large unsigned byte exactly.
constexpr int lowering(int bits, Summing summing) {
  return bits == 8 && (HWY_TARGET == HWY_NEON || HWY_TARGET == HWY_SCALAR || summing == Summing::pairs) ? 128 : 0;
}

template <int kLowered>
HWY_INLINE Ints lower(Ints weights) {
  return kLowered == 0 ? weights : hn::Xor(weights, hn::Set(kInts, ~0x7F7F7F7F));
}

/// A running sum of products with lowered weights of `kBits` bits. Its steps are numbered from 0. It is held in two
/// vectors; they are not members, since GCC would then keep arrays of sums in memory. A sum of fours starts from
/// `wide`, and one of pairs from zero.
template <int kBits, Summing kSumming>
struct Dot {
  // The extensions are written as assembly, since Highway's targets do not enable their intrinsics.
  template <int kStep>
  static HWY_INLINE void add(Ints weights, Ints activations, Ints& /*narrow*/, Ints& wide) {
    auto sums = wide.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights.raw), "v"(activations.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights.raw), "x"(activations.raw));
#elif HWY_TARGET == HWY_NEON
    asm(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(weights.raw), "w"(activations.raw));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      sums += static_cast<std::int8_t>(weights.raw >> shift) * static_cast<std::int8_t>(activations.raw >> shift);
    }
#endif
    wide.raw = sums;
  }

  template <int kSteps>
  static HWY_INLINE Ints total(const Ints& /*narrow*/, const Ints& wide) {
    return wide;
  }
};

#if HWY_TARGET == HWY_NEON
/// Adds eight columns for four rows and two tokens. `first` and `second` are the weights' two quads, and `activations`
/// has the eight codes of one token and then those of the other. `low` holds rows 0 and 1 of the one token and then of
/// the other, and `high` rows 2 and 3.
HWY_INLINE void add_eights(Ints first, Ints second, Ints activations, Ints& low, Ints& high) {
  const auto add = [&](int32x4_t two_rows, int32x4_t sums) HWY_ATTR {
    asm(".arch armv8.2-a+dotprod+crypto+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(sums)
        : "w"(activations.raw), "w"(two_rows));
    return sums;
  };
  low.raw = add(vzip1q_s32(first.raw, second.raw), low.raw);
  high.raw = add(vzip2q_s32(first.raw, second.raw), high.raw);
}
#endif

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <int kBits>
struct Dot<kBits, Summing::pairs> {
  /// The steps whose sums of pairs fit 16-bit lanes: 8 * 2 * 15 * 127 < 2^15.
  static constexpr int kNarrowSteps = kBits == 8 ? 1 : 128 >> kBits;

  template <int kStep>
  static HWY_INLINE void add(Ints weights, Ints activations, Ints& narrow, Ints& wide) {
    Ints sums = multiply_pairs(weights, activations);
    if constexpr (kStep % kNarrowSteps != 0) {
      const hn::Repartition<std::int16_t, decltype(kInts)> shorts;
      sums = hn::BitCast(kInts, hn::Add(hn::BitCast(shorts, narrow), hn::BitCast(shorts, sums)));
    }
    constexpr bool kFull = (kStep + 1) % kNarrowSteps == 0;
    if constexpr (kFull) sums = widen(sums);
    if constexpr (kFull && kStep >= kNarrowSteps) sums = hn::Add(wide, sums);
    auto raw = sums.raw;
    asm("" : "+v"(raw));  // Else the compiler defers the additions, and spills their operands.
    (kFull ? wide : narrow).raw = raw;
  }

  template <int kSteps>
  static HWY_INLINE Ints total(const Ints& narrow, const Ints& wide) {
    return kSteps < kNarrowSteps ? widen(narrow) : wide;
  }

 private:
  // The instruction wants one side unsigned, so the signs of lowered weights move to the activations.
#if HWY_TARGET == HWY_AVX2
  static HWY_INLINE Ints multiply_pairs(Ints weights, Ints activations) {
    if constexpr (kBits < 8) return {_mm256_maddubs_epi16(weights.raw, activations.raw)};
    return {_mm256_maddubs_epi16(_mm256_abs_epi8(weights.raw), _mm256_sign_epi8(activations.raw, weights.raw))};
  }

  static HWY_INLINE Ints widen(Ints pairs) { return {_mm256_madd_epi16(pairs.raw, _mm256_set1_epi16(1))}; }
#else
  static HWY_INLINE Ints multiply_pairs(Ints weights, Ints activations) {
    if constexpr (kBits < 8) return {_mm512_maddubs_epi16(weights.raw, activations.raw)};
    const __m512i flipped = _mm512_mask_sub_epi8(activations.raw, _mm512_movepi8_mask(weights.raw),
                                                 _mm512_setzero_si512(), activations.raw);
    return {_mm512_maddubs_epi16(_mm512_abs_epi8(weights.raw), flipped)};
  }

  static HWY_INLINE Ints widen(Ints pairs) { return {_mm512_madd_epi16(pairs.raw, _mm512_set1_epi16(1))}; }
#endif
};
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
