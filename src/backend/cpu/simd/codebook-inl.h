// Looks a block's indices up in their codebook. Included once for each target.

#if defined(QUIRE_CODEBOOK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CODEBOOK_INL_H
#undef QUIRE_CODEBOOK_INL_H
#else
#define QUIRE_CODEBOOK_INL_H
#endif

#include <cstring>

#include "backend/cpu/simd/vector-inl.h"
#include "backend/packing.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// A block as a format of plain 4-bit codes has it.
struct alignas(64) NibbleBlock {
  std::int32_t words[4][kPanelRows];
};

/// Two indices for each row of a panel.
struct alignas(64) IndexPairs {
  std::int32_t rows[kPanelRows];

  HWY_INLINE std::uint16_t at(int row, int half) const {
    std::uint16_t index = 0;
    std::memcpy(&index, reinterpret_cast<const std::byte*>(rows + row) + sizeof index * half, sizeof index);
    return index;
  }
};

/// The entries of index `half` in the rows from `row` on. AVX2's own gather is slower than eight loads.
template <int kLane = kLanes - 1>
HWY_INLINE Ints gather(const std::int32_t* entries, const IndexPairs& pairs, int row, int half) {
#if HWY_TARGET == HWY_AVX2
  const Ints own = hn::Set(kInts, entries[pairs.at(row + kLane, half)]);
  if constexpr (kLane == 0) {
    return own;
  } else {
    const Ints others = gather<kLane - 1>(entries, pairs, row, half);
    return {_mm256_blend_epi32(others.raw, own.raw, 1 << kLane)};
  }
#else
  const Ints both = hn::Load(kInts, pairs.rows + row);
  return hn::GatherIndex(kInts, entries, hn::And(hn::ShiftRightSame(both, 16 * half), hn::Set(kInts, 0xFFFF)));
#endif
}

/// One block of indices, as `packing.h` lays it out.
template <Codebook kCodebook>
struct IndexedBlock {
  static constexpr int kPairs = kBlockColumns / kCodebook.columns / 2;
  static constexpr int kHighBits = kCodebook.index_bits - 8;

  const std::byte* words;
  const std::byte* high_words;  ///< Of its span,
  int block;                    ///< in which it is this one.

  HWY_INLINE void look_up(const std::int32_t* entries, NibbleBlock& out) const {
    IndexPairs pairs[kPairs];
    for (int row = 0; row < kPanelRows; row += kLanes) join_indices(row, pairs);
    asm("" : "+m"(pairs));  // Else the compiler takes each index out of its vector, which is slower than a load.
#pragma GCC unroll 1
    for (int row = 0; row < kPanelRows; row += kLanes) {
#pragma GCC unroll 4
      for (int at = 0; at < 4; ++at) {
        Ints codes = kPairs == 2 ? gather(entries, pairs[at / 2], row, at % 2) : gather(entries, pairs[at], row, 0);
        if constexpr (kPairs == 4) codes = hn::Or(codes, hn::ShiftLeft<4>(gather(entries, pairs[at], row, 1)));
        if constexpr (kCodebook.signs) {
          const Ints signs = hn::ShiftLeftSame(word(words, kPairs / 2, row), 3 - at);
          codes = hn::Or(codes, hn::AndNot(hn::Set(kInts, 0x77777777), signs));
        }
        hn::Store(codes, kInts, &out.words[at][row]);
      }
    }
  }

  static HWY_INLINE Ints word(const std::byte* from, int index, int row) {
    return hn::LoadU(kInts, reinterpret_cast<const std::int32_t*>(from + index * kWordBytes) + row);
  }

  HWY_INLINE void join_indices(int row, IndexPairs* pairs) const {
    const auto in_both_halves = [](Ints bits, int mask)
                                    HWY_ATTR { return hn::And(bits, hn::Set(kInts, mask * 0x10001)); };
    const int first_high = block * kPairs * kHighBits;
#pragma GCC unroll 4
    for (int pair = 0; pair < kPairs; ++pair) {
      Ints both = in_both_halves(hn::ShiftRightSame(word(words, pair / 2, row), pair % 2 * 8), 0xFF);
      if constexpr (kHighBits != 0) {
        const Ints highs = hn::ShiftRightSame(word(high_words, first_high / 16, row), first_high % 16);
        both =
            hn::Or(both, in_both_halves(hn::ShiftLeftSame(highs, 8 - pair * kHighBits), ((1 << kHighBits) - 1) << 8));
      }
      hn::Store(both, kInts, pairs[pair].rows + row);
    }
  }
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
