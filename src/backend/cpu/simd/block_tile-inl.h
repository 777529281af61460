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

  /// Starting below zero takes the excess off with a shift, which leaves the multipliers to the products.
  static constexpr bool kStartsBelow = kArithmetic.summing == Summing::fours && kArithmetic.groups == 1 &&
                                       kExcess > 0 && std::has_single_bit(static_cast<unsigned>(kExcess));

  static HWY_INLINE Ints start(const ActivationBlock& input) {
    if constexpr (kStartsBelow) {
      return hn::ShiftLeft<std::countr_zero(static_cast<unsigned>(kExcess))>(hn::Set(kInts, input.negated_sum));
    }
    return hn::Zero(kInts);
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
      for (int vector = 0; vector < kVectors; ++vector) wide[token][vector] = start(inputs[token]);
    }
    add_quads<kGroup * kSteps>(block, row, inputs, narrow, wide);
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      const Floats sum = splat(kArithmetic.groups == 1 ? inputs[token].sum : inputs[token].half_sums[kGroup]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const int at = row + vector * kLanes;
        Floats dot = hn::ConvertTo(kFloats, Sum::template total<kSteps>(narrow[token][vector], wide[token][vector]));
        // Integers below 2^24, so exact.
        if constexpr (kExcess != 0 && !kStartsBelow) dot = fma(sum, splat(-kExcess), dot);
        Floats& part = parts[token][vector];
        part = kGroup == 0 ? hn::Mul(dot, load(&scales[0][at])) : fma(dot, load(&scales[kGroup][at]), part);
        if constexpr (kArithmetic.offsets) part = fma(sum, load(&offsets[kGroup][at]), part);
      }
    }
  }
};

/// Adds a block for an even number of tokens.
template <Arithmetic kArithmetic>
HWY_NOINLINE void add_pairs(const UnpackedBlock& block, const PanelRow* scales, const PanelRow* offsets,
                            const ActivationBlock* inputs, int tokens, PanelRow* sums) {
  for (; tokens >= 4; tokens -= 4, inputs += 4, sums += 4)
    Tile<kArithmetic, 4>::add(block, scales, offsets, inputs, sums);
  if (tokens == 2) Tile<kArithmetic, 2>::add(block, scales, offsets, inputs, sums);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
