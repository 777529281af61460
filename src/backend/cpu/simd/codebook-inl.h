// Looks a block's indices up in their codebook. Included once for each target.

#if defined(QUIRE_CODEBOOK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CODEBOOK_INL_H
#undef QUIRE_CODEBOOK_INL_H
#else
#define QUIRE_CODEBOOK_INL_H
#endif

#include "backend/cpu/simd/vector-inl.h"
#include "backend/packing.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// A block as a format of plain 4-bit codes has it.
struct alignas(64) NibbleBlock {
  std::int32_t words[4][kPanelRows];
};

/// One block of indices, as `packing.h` lays it out.
template <Codebook kCodebook>
struct IndexedBlock {
  const std::int32_t* entries;
  const std::byte* words;
  const std::byte* high_words;  ///< Of its span,
  int block;                    ///< in which it is this one.

  HWY_INLINE void look_up(NibbleBlock& out) const {
    const int first_high = block * kEntries * kHighBits;
#pragma GCC unroll 1
    for (int row = 0; row < kPanelRows; row += kLanes) {
      Ints highs = hn::Zero(kInts);
      if constexpr (kHighBits != 0) highs = hn::ShiftRightSame(word(high_words, first_high / 32, row), first_high % 32);
      hn::Store(nibbles<0>(highs, row), kInts, &out.words[0][row]);
      hn::Store(nibbles<1>(highs, row), kInts, &out.words[1][row]);
      hn::Store(nibbles<2>(highs, row), kInts, &out.words[2][row]);
      hn::Store(nibbles<3>(highs, row), kInts, &out.words[3][row]);
    }
  }

  static constexpr int kEntries = kBlockColumns / kCodebook.columns;
  static constexpr int kHighBits = kCodebook.index_bits - 8;

  static HWY_INLINE Ints word(const std::byte* from, int index, int row) {
    return hn::LoadU(kInts, reinterpret_cast<const std::int32_t*>(from + index * kWordBytes) + row);
  }

  /// The bits of `mask`, once `bits` have moved up by `kShift`, or down.
  template <int kShift>
  static HWY_INLINE Ints moved(Ints bits, std::int32_t mask) {
    if constexpr (kShift > 0) bits = hn::ShiftLeft<kShift>(bits);
    if constexpr (kShift < 0) bits = hn::ShiftRight<-kShift>(bits);
    return hn::And(bits, hn::Set(kInts, mask));
  }

  template <int kEntry>
  HWY_INLINE Ints entry(Ints highs, int row) const {
    Ints index = moved<-8 * (kEntry % 4)>(word(words, kEntry / 4, row), 0xFF);
    if constexpr (kHighBits != 0) {
      index = hn::Or(index, moved<8 - kEntry * kHighBits>(highs, ((1 << kHighBits) - 1) << 8));
    }
    return hn::GatherIndex(kInts, entries, index);
  }

  template <int kWord>
  HWY_INLINE Ints nibbles(Ints highs, int row) const {
    Ints codes = entry<kWord * kEntries / 4>(highs, row);
    if constexpr (kEntries == 8) codes = hn::Or(codes, hn::ShiftLeft<4>(entry<2 * kWord + 1>(highs, row)));
    if constexpr (kCodebook.signs) codes = hn::Or(codes, moved<3 - kWord>(word(words, kEntries / 4, row), ~0x77777777));
    return codes;
  }
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
