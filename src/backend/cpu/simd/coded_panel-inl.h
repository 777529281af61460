// A panel of integer codes times quantised activations. Included once for each target.
//
// A block of codes is unpacked into registers once, and then every token passes it. For each output and block:
//
//     dot   = sum of (level - zero) * activation code       exact, for each group
//     part  = scale * dot + offset * sum of activation codes    one FMA after another, over the groups
//     total = fma(part, activation scale, total)

#if defined(QUIRE_CODED_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CODED_PANEL_INL_H
#undef QUIRE_CODED_PANEL_INL_H
#else
#define QUIRE_CODED_PANEL_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// A float for each row of a panel.
using PanelRow = float[kPanelRows];

inline constexpr int kLineBytes = 64;

/// How far ahead a lone pass prefetches.
inline constexpr int kStreamAheadBytes = 4096;

/// Field `kIndex` of a stream of `kBits`-bit fields that runs through words, in each `kUnit` bits of a lane.
template <int kBits, int kUnit, int kIndex>
HWY_INLINE Ints load_field(const std::byte* words) {
  const hn::RebindToUnsigned<decltype(kInts)> lanes;
  constexpr int kShift = kIndex * kBits % kUnit;
  constexpr int kLowBits = std::min(kBits, kUnit - kShift);
  const auto word = [&](int next) HWY_ATTR {
    return hn::LoadU(lanes,
                     reinterpret_cast<const std::uint32_t*>(words + (kIndex * kBits / kUnit + next) * kWordBytes));
  };
  const auto mask = [&](int bits) HWY_ATTR { return hn::Set(lanes, bits * (kUnit == 8 ? 0x01010101U : 1U)); };

  auto field = word(0);
  if constexpr (kShift != 0) field = hn::ShiftRight<kShift>(field);
  if constexpr (kLowBits != kUnit && kShift + kLowBits != 32) field = hn::And(field, mask((1 << kLowBits) - 1));
  if constexpr (kLowBits < kBits) {
    field = hn::Or(field, hn::And(hn::ShiftLeft<kLowBits>(word(1)), mask((1 << kBits) - (1 << kLowBits))));
  }
  return hn::BitCast(kInts, field);
}

/// As `Scaling::value`, for a vector of rows.
HWY_INLINE Floats load_scales(Scaling::Type type, const std::byte* scales, int row) {
  if (type == Scaling::Type::f16) return load_f16(scales + row * 2);
  if (type == Scaling::Type::bf16) return load_bf16(scales + row * 2);
  if (type == Scaling::Type::f32) return load(reinterpret_cast<const float*>(scales) + row);
  const Ints exponents = hn::PromoteTo(kInts, load_narrow<std::uint8_t>(scales + row));
  const Ints normal = hn::ShiftLeft<23>(hn::Sub(exponents, hn::Set(kInts, 1)));
  const Ints subnormal = hn::ShiftLeft<21>(hn::Add(exponents, hn::Set(kInts, 1)));
  return hn::BitCast(kFloats, hn::Max(normal, subnormal));
}

template <Coding kCoding>
class CodedPanel {
 public:
  /// Writes `sums`, which is [tokens]. `inputs` is [blocks][stride].
  static HWY_INLINE void multiply(const Panel& panel, const ActivationBlock* inputs, std::size_t stride, int tokens,
                                  PanelRow* sums) {
    std::memset(sums, 0, tokens * sizeof *sums);
    if (kLanes > 1 && tokens == 1) return add_spans<true>(panel, inputs, stride, 1, sums);
    add_spans<false>(panel, inputs, stride, tokens, sums);
  }

 private:
  using Sum = Dot<kCoding.largest_level()>;

  static constexpr bool kFactors = kCoding.factor_bits != 0;
  static constexpr int kBlockGroups = kBlockColumns / kCoding.group_columns;
  static constexpr int kSpanGroups = kFactors ? Coding::kFactorSpan / kCoding.group_columns : 1;
  static constexpr int kQuads = kBlockColumns / 4;
  static constexpr std::array<std::uint8_t, 16> kTable = kCoding.table();

  /// The vectors of rows whose codes the registers hold, and the tokens that pass them side by side.
  static constexpr int kVectors = kRegisters == 32 ? 2 : 1;
  static constexpr int kAbreast = kRegisters == 32 ? 4 : 1;

  /// A span's scale for each group, then its offset for each.
  using Scales = PanelRow[kSpanGroups * (kCoding.offsets ? 2 : 1)];

  /// One block of one vector of rows.
  struct Weights {
    Ints quads[kQuads];
    Floats scales[kBlockGroups];
    Floats offsets[kBlockGroups];
  };

  template <int kIndex = 0>
  static HWY_INLINE void apply_factors(const std::byte* words, Floats scale, Floats offset, int row, Scales& out) {
    Ints factor = load_field<kCoding.factor_bits, 32, kIndex>(words);
    if constexpr (kCoding.factor_zero != 0) factor = hn::Sub(factor, hn::Set(kInts, kCoding.factor_zero));
    store(hn::Mul(kIndex < kSpanGroups ? scale : offset, hn::ConvertTo(kFloats, factor)), &out[kIndex][row]);
    if constexpr (kIndex + 1 < kCoding.factors()) apply_factors<kIndex + 1>(words, scale, offset, row, out);
  }

  static HWY_INLINE void read_header(const std::byte* header, Scaling scaling, Scales& out) {
    const int bytes = kPanelRows * scaling.bytes();
    for (int row = 0; row < kPanelRows; row += kLanes) {
      const Floats scale = load_scales(scaling.type, header, row);
      const Floats offset = kCoding.offsets ? load_scales(scaling.type, header + bytes, row) : scale;
      if constexpr (kFactors) {
        apply_factors(header + bytes * (kCoding.offsets ? 2 : 1) + row * 4, scale, offset, row, out);
      } else {
        store(scale, &out[0][row]);
        if constexpr (kCoding.offsets) store(offset, &out[1][row]);
      }
    }
  }

  template <int kQuad = 0>
  static HWY_INLINE void unpack(const std::byte* words, Weights& out) {
    const Ints codes = load_field<kCoding.bits, 8, kQuad>(words);
    out.quads[kQuad] = Sum::prepare(kCoding.levels == Coding::Levels::even ? codes : look_up(kTable, codes));
    if constexpr (kQuad + 1 < kQuads) unpack<kQuad + 1>(words, out);
  }

  template <int kTokens>
  static HWY_INLINE void add_tokens(const Weights (&weights)[kVectors], const ActivationBlock* inputs, float* sums) {
    constexpr int kSteps = kQuads / kBlockGroups;
    constexpr float kShortfall = Sum::kLowered - kCoding.zero;
    Floats parts[kTokens][kVectors];
#pragma GCC unroll 2
    for (int group = 0; group < kBlockGroups; ++group) {
      Sum dots[kTokens][kVectors];
#pragma GCC unroll 8
      for (int step = 0; step < kSteps; ++step) {
        const int quad = group * kSteps + step;
        for (int token = 0; token < kTokens; ++token) {
          std::int32_t four = 0;
          std::memcpy(&four, &inputs[token].codes[quad * 4], sizeof four);
          for (int vector = 0; vector < kVectors; ++vector) {
            dots[token][vector].add(step, weights[vector].quads[quad], hn::Set(kInts, four));
          }
        }
      }
#pragma GCC unroll 4
      for (int token = 0; token < kTokens; ++token) {
        const Floats sum = splat(kBlockGroups == 1 ? inputs[token].sum : inputs[token].half_sums[group]);
        for (int vector = 0; vector < kVectors; ++vector) {
          Floats dot = hn::ConvertTo(kFloats, dots[token][vector].total(kSteps));
          if constexpr (kShortfall != 0) dot = fma(sum, splat(kShortfall), dot);  // Integers below 2^24, so exact.
          Floats& part = parts[token][vector];
          part = group == 0 ? hn::Mul(dot, weights[vector].scales[0]) : fma(dot, weights[vector].scales[group], part);
          if constexpr (kCoding.offsets) part = fma(sum, weights[vector].offsets[group], part);
        }
      }
    }
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; ++token) {
      const Floats scale = splat(inputs[token].scale);
      for (int vector = 0; vector < kVectors; ++vector) {
        float* total = sums + token * kPanelRows + vector * kLanes;
        store(fma(parts[token][vector], scale, load(total)), total);
      }
    }
  }

  static HWY_INLINE void add_block(const std::byte* block, const PanelRow* scales, const ActivationBlock* inputs,
                                   int tokens, PanelRow* sums) {
    for (int first_row = 0; first_row < kPanelRows; first_row += kVectors * kLanes) {
      Weights weights[kVectors];
#pragma GCC unroll 2
      for (int vector = 0; vector < kVectors; ++vector) {
        const int row = first_row + vector * kLanes;
        unpack(block + row * 4, weights[vector]);
        for (int group = 0; group < kBlockGroups; ++group) {
          weights[vector].scales[group] = load(&scales[group][row]);
          if constexpr (kCoding.offsets) weights[vector].offsets[group] = load(&scales[kSpanGroups + group][row]);
        }
      }
      int token = 0;
      for (; token + kAbreast <= tokens; token += kAbreast)
        add_tokens<kAbreast>(weights, inputs + token, &sums[token][first_row]);
      if constexpr (kAbreast > 1) {
        for (; token < tokens; ++token) add_tokens<1>(weights, inputs + token, &sums[token][first_row]);
      }
    }
  }

  template <int kBytes>
  static HWY_INLINE void prefetch_ahead(const std::byte* from) {
    for (int at = 0; at < kBytes; at += kLineBytes) prefetch(from + kStreamAheadBytes + at);
  }

  template <bool kLone>
  static HWY_NOINLINE void add_spans(const Panel& panel, const ActivationBlock* inputs, std::size_t stride, int tokens,
                                     PanelRow* HWY_RESTRICT sums) {
    constexpr Scaling kFactorScaling{Scaling::Type::f16, Coding::kFactorSpan};
    constexpr int kBlockBytes = kCoding.bits * kWordBytes;
    const Scaling scaling = kFactors ? kFactorScaling : panel.form.scaling;
    const int header_bytes = PackedForm::header_bytes(kCoding, scaling);
    const std::byte* from = panel.data;
    for (int left = panel.blocks; left > 0;) {
      HWY_ALIGN Scales scales;
      prefetch_ahead<PackedForm::header_bytes(kCoding, kFactorScaling)>(from);
      read_header(from, scaling, scales);
      from += header_bytes;
      const int blocks = std::min(left, scaling.columns / kBlockColumns);
      for (int block = 0; block < blocks; ++block, from += kBlockBytes, inputs += stride) {
        prefetch_ahead<kBlockBytes>(from);
        add_block(from, scales + (kFactors ? block * kBlockGroups : 0), inputs, kLone ? 1 : tokens, sums);
      }
      left -= blocks;
    }
  }
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
