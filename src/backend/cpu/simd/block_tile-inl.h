// One block of integer weights times quantised activations. Included once for each target. For each output:
//
//     dot   = sum of (level - zero) * activation code           exact, for each group of columns
//     part  = scale * dot + offset * sum of activation codes    one FMA after another, over the groups
//     total = fma(part, activation scale, total)

#if defined(QUIRE_BLOCK_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_BLOCK_TILE_INL_H
#undef QUIRE_BLOCK_TILE_INL_H
#else
#define QUIRE_BLOCK_TILE_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// A float for each row of a panel.
using PanelRow = float[kPanelRows];

/// A lane holds four columns of one row.
inline constexpr int kQuads = kBlockColumns / 4;

/// What is left of a Coding once its block is unpacked.
struct Arithmetic {
  int bits;
  int zero;
  int groups;  ///< In a block.
  bool offsets;
  Summing summing;

  constexpr int lowered() const { return lowering(bits, summing); }
};

/// Lowered levels, a byte each.
struct UnpackedBlock {
  alignas(64) std::int32_t quads[kQuads][kPanelRows];

  template <int kQuad>
  HWY_INLINE Ints quad(int row) const {
    return hn::Load(kInts, &quads[kQuad][row]);
  }
};

/// A few tokens times a block.
template <Arithmetic kArithmetic, int kTokens>
class Tile {
 public:
  /// `scales` and `offsets` are [groups]; `inputs` and `sums` are [tokens].
  template <typename Block>
  static HWY_INLINE void add(const Block& block, const PanelRow* scales, const PanelRow* offsets,
                             const ActivationBlock* inputs, PanelRow* sums) {
#pragma GCC unroll 1
    for (int row = 0; row < kPanelRows; row += kVectors * kLanes) {
      Floats parts[kTokens][kVectors];
      add_group<0>(block, row, scales, offsets, inputs, parts);
      if constexpr (kArithmetic.groups == 2) add_group<1>(block, row, scales, offsets, inputs, parts);
#pragma GCC unroll 8
      for (int token = 0; token < kTokens; ++token) {
        const Floats scale = splat(inputs[token].scale);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) {
          float* total = &sums[token][row + vector * kLanes];
          store(fma(parts[token][vector], scale, load(total)), total);
        }
      }
    }
  }

 private:
  using Sum = Dot<kArithmetic.bits, kArithmetic.summing>;

  static constexpr int kVectors = kLanes == 1 ? 1 : std::min({4, kPanelRows / kLanes, kRegisters / 2 / kTokens});
  static constexpr int kSteps = kQuads / kArithmetic.groups;

  /// A dot product of lowered levels is too large by this many times the sum of the activation codes.
  static constexpr int kExcess = kArithmetic.zero - kArithmetic.lowered();

  static constexpr unsigned kExcessSize = std::max({kExcess, -kExcess, 1});
  static_assert(std::has_single_bit(kExcessSize));

  static constexpr bool kInEights = kArithmetic.summing == Summing::eights && kTokens % 2 == 0;

  /// A sum of fours starts from the correction. The others have it added.
  static constexpr bool kStartsBelow = kArithmetic.summing != Summing::pairs && !kInEights;

  /// Takes the excess off with a shift, which leaves the multipliers to the products.
  template <int kGroup>
  static HWY_INLINE Ints correction(const ActivationBlock& input) {
    if constexpr (kExcess == 0) return hn::Zero(kInts);
    const std::int32_t sum = kArithmetic.groups == 1 ? input.negated_sum : input.negated_half_sums[kGroup];
    return hn::ShiftLeft<std::countr_zero(kExcessSize)>(hn::Set(kInts, kExcess > 0 ? sum : -sum));
  }

  /// Leaves the sums in `wide`, as `add_quads` does.
  template <int kQuad, typename Block>
  static HWY_INLINE void add_quad_pairs([[maybe_unused]] const Block& block, [[maybe_unused]] int row,
                                        [[maybe_unused]] const ActivationBlock* inputs,
                                        [[maybe_unused]] Ints (&wide)[kTokens][kVectors]) {
#if HWY_TARGET == HWY_NEON
    constexpr bool kIsLast = (kQuad + 2) % kSteps == 0;
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; token += 2) {
      const int8x16_t both =
          vcombine_s8(vld1_s8(&inputs[token].codes[kQuad * 4]), vld1_s8(&inputs[token + 1].codes[kQuad * 4]));
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const int at = row + vector * kLanes;
        Ints& low = wide[token][vector];
        Ints& high = wide[token + 1][vector];
        add_eights(block.template quad<kQuad>(at), block.template quad<kQuad + 1>(at), Ints(vreinterpretq_s32_s8(both)),
                   low, high);
        if constexpr (kIsLast) {
          const Ints first = hn::ConcatLowerLower(kInts, high, low);
          high = hn::ConcatUpperUpper(kInts, high, low);
          low = first;
        }
      }
    }
    if constexpr (!kIsLast) add_quad_pairs<kQuad + 2>(block, row, inputs, wide);
#endif
  }

  template <int kQuad, typename Block>
  static HWY_INLINE void add_quads(const Block& block, int row, const ActivationBlock* inputs,
                                   Ints (&narrow)[kTokens][kVectors], Ints (&wide)[kTokens][kVectors]) {
    Ints weights[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      weights[vector] = block.template quad<kQuad>(row + vector * kLanes);
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      std::int32_t four = 0;
      std::memcpy(&four, &inputs[token].codes[kQuad * 4], sizeof four);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Sum::template add<kQuad % kSteps>(weights[vector], hn::Set(kInts, four), narrow[token][vector],
                                          wide[token][vector]);
      }
    }
    if constexpr ((kQuad + 1) % kSteps != 0) add_quads<kQuad + 1>(block, row, inputs, narrow, wide);
  }

  template <int kGroup, typename Block>
  static HWY_INLINE void add_group(const Block& block, int row, const PanelRow* scales, const PanelRow* offsets,
                                   const ActivationBlock* inputs, Floats (&parts)[kTokens][kVectors]) {
    Ints narrow[kTokens][kVectors];
    Ints wide[kTokens][kVectors];
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        wide[token][vector] = kStartsBelow ? correction<kGroup>(inputs[token]) : hn::Zero(kInts);
      }
    }
    if constexpr (kInEights) {
      add_quad_pairs<kGroup * kSteps>(block, row, inputs, wide);
    } else {
      add_quads<kGroup * kSteps>(block, row, inputs, narrow, wide);
    }
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      const Floats sum = splat(kArithmetic.groups == 1 ? inputs[token].sum : inputs[token].half_sums[kGroup]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const int at = row + vector * kLanes;
        Ints whole = Sum::template total<kSteps>(narrow[token][vector], wide[token][vector]);
        if constexpr (kExcess != 0 && !kStartsBelow) whole = hn::Add(whole, correction<kGroup>(inputs[token]));
        const Floats dot = hn::ConvertTo(kFloats, whole);  // Below 2^24, so exact.
        Floats& part = parts[token][vector];
        part = kGroup == 0 ? hn::Mul(dot, load(&scales[0][at])) : fma(dot, load(&scales[kGroup][at]), part);
        if constexpr (kArithmetic.offsets) part = fma(sum, load(&offsets[kGroup][at]), part);
      }
    }
  }
};

/// Adds a block for an even number of tokens, and prefetches their activations for the next.
template <Arithmetic kArithmetic>
HWY_NOINLINE void add_pairs(const UnpackedBlock& block, const PanelRow* scales, const PanelRow* offsets,
                            const ActivationBlock* inputs, std::size_t stride, int tokens, PanelRow* sums) {
  for (; tokens >= 4; tokens -= 4, inputs += 4, sums += 4) {
    for (int token = 0; token < 4; ++token) prefetch_near(inputs + stride + token);
    Tile<kArithmetic, 4>::add(block, scales, offsets, inputs, sums);
  }
  if (tokens == 2) Tile<kArithmetic, 2>::add(block, scales, offsets, inputs, sums);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
