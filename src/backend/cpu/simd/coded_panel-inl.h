// A panel of integer codes times quantised activations. Included once for each target.
// Every token passes a block of codes before the next block is read.

#if defined(QUIRE_CODED_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CODED_PANEL_INL_H
#undef QUIRE_CODED_PANEL_INL_H
#else
#define QUIRE_CODED_PANEL_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/block_tile-inl.h"
#include "backend/cpu/simd/codebook-inl.h"
#include "spec/codebooks.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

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

HWY_INLINE Floats load_exponents(const std::byte* from) {
  const Ints exponents = hn::PromoteTo(kInts, load_narrow<std::uint8_t>(from));
  const Ints normal = hn::ShiftLeft<23>(hn::Sub(exponents, hn::Set(kInts, 1)));
  const Ints subnormal = hn::ShiftLeft<21>(hn::Add(exponents, hn::Set(kInts, 1)));
  return hn::BitCast(kFloats, hn::Max(normal, subnormal));
}

/// Of codes that are neither negative nor NaN.
HWY_INLINE Floats widen_e4m3(Ints codes) {
  const Floats normal = hn::BitCast(kFloats, hn::ShiftLeft<20>(hn::Add(codes, hn::Set(kInts, 120 << 3))));
  const Floats count = hn::ConvertTo(kFloats, codes);
  return hn::IfThenElse(hn::Lt(count, splat(8)), hn::Mul(count, splat(0x1p-9F)), normal);
}

/// As `Scaling::value`.
template <int kCount>
HWY_INLINE void widen_scales(Scaling::Type type, const std::byte* from, PanelRow* out) {
  const auto put = [&](Floats values, int at) HWY_ATTR { store(values, &out[at / kPanelRows][at % kPanelRows]); };
  if (type == Scaling::Type::f16) {
    for (int at = 0; at < kCount; at += kLanes) put(load_f16(from + at * 2), at);
  } else if (type == Scaling::Type::bf16) {
    for (int at = 0; at < kCount; at += kLanes) put(load_bf16(from + at * 2), at);
  } else if (type == Scaling::Type::f32) {
    for (int at = 0; at < kCount; at += kLanes) put(load(reinterpret_cast<const float*>(from) + at), at);
  } else {
    for (int at = 0; at < kCount; at += kLanes) put(load_exponents(from + at), at);
  }
}

template <Coding kCoding, Summing kSumming>
class CodedPanel {
 public:
  /// Writes `sums`, which is [tokens]. `inputs` is [blocks][stride].
  static HWY_NOINLINE void multiply(const Panel& panel, const ActivationBlock* inputs, std::size_t stride, int tokens,
                                    PanelRow* HWY_RESTRICT sums) {
    const bool near = streams_near();
    if (tokens > 1 || !near) return run(panel, inputs, stride, tokens, near, sums);
    // Such a core reads so fast that one token needs a loop without branches, with its sums in registers.
    HWY_ALIGN PanelRow own[1];
    run(panel, inputs, stride, 1, true, own);
    std::memcpy(sums, own, sizeof own);
  }

 private:
  static HWY_INLINE void run(const Panel& panel, const ActivationBlock* inputs, std::size_t stride, int tokens,
                             bool near, PanelRow* HWY_RESTRICT sums) {
    std::memset(sums, 0, tokens * sizeof *sums);
    constexpr int kBlockBytes = PackedForm::block_bytes(kCoding);
    const Scaling scaling = kFactors ? kFactorScaling : panel.form.scaling;
    const auto* entries =
        reinterpret_cast<const std::int32_t*>(kCoding.has_codebook() ? codebook_of(panel.form.format).data() : nullptr);
    const int header_bytes = PackedForm::header_bytes(kCoding, scaling);
    const std::byte* from = panel.data;
    for (int left = panel.blocks; left > 0;) {
      HWY_ALIGN Scales scales;
      prefetch_stream(from, PackedForm::header_bytes(kCoding, kFactorScaling), near);
      read_header(from, panel.form.scaling, scales);
      const std::byte* high_words = from + PackedForm::high_bits_at(kCoding, scaling);
      from += header_bytes;
      const int blocks = std::min(left, scaling.columns / kBlockColumns);
      for (int block = 0; block < blocks; ++block, from += kBlockBytes, inputs += stride) {
        prefetch_stream(from, kBlockBytes, near);
        NibbleBlock looked_up;
        if constexpr (kCoding.has_codebook()) {
          IndexedBlock<kCoding.codebook>{from, high_words, block}.look_up(entries, looked_up);
        }
        const std::byte* codes = kCoding.has_codebook() ? reinterpret_cast<const std::byte*>(&looked_up) : from;
        add_block({codes}, scales + (kFactors ? block * kArithmetic.groups : 0), inputs, stride, tokens, sums);
      }
      left -= blocks;
    }
  }

  /// Levels from a table are raised until their zero is a power of two.
  static constexpr int kRaised =
      kCoding.zero == 0 ? 0 : static_cast<int>(std::bit_ceil<unsigned>(kCoding.zero)) - kCoding.zero;
  static_assert(kRaised == 0 || kCoding.levels != Coding::Levels::even);

  static constexpr Arithmetic kArithmetic{
      .bits = std::max<int>(4, std::bit_width<unsigned>(kCoding.largest_level() + kRaised)),
      .zero = kCoding.zero + kRaised,
      .groups = kBlockColumns / kCoding.group_columns,
      .offsets = kCoding.offsets,
      .summing = kSumming};
  /// With registers for all their sums, eight tokens share the unpacking, which then need not go through memory.
  static constexpr bool kHasTileOfEight = kLanes == 16 && kSumming == Summing::fours && kArithmetic.groups == 1;
  static constexpr bool kFactors = kCoding.factor_bits != 0;
  static constexpr bool kFloatFactors = kCoding.factor_kind == Coding::Factors::e4m3;
  static constexpr Scaling kFactorScaling{kFloatFactors ? Scaling::Type::f32 : Scaling::Type::f16, Coding::kFactorSpan};
  static constexpr int kSpanGroups = kFactors ? Coding::kFactorSpan / kCoding.group_columns : 1;
  static constexpr std::array<std::uint8_t, 16> kTable = [] {
    std::array<std::uint8_t, 16> table = kCoding.table();
    for (std::uint8_t& level : table) level += kRaised;
    return table;
  }();

  /// A span's scale for each group, then its offset for each.
  using Scales = PanelRow[kSpanGroups * (kCoding.offsets ? 2 : 1)];

  struct PackedBlock {
    const std::byte* words;

    template <int kQuad>
    HWY_INLINE Ints quad(int row) const {
      const Ints codes = load_field<kCoding.bits, 8, kQuad>(words + row * 4);
      return lower<kArithmetic.lowered()>(kCoding.levels == Coding::Levels::even ? codes : look_up(kTable, codes));
    }

    template <int kQuad = 0>
    HWY_INLINE void unpack(int row, UnpackedBlock& out) const {
      hn::Store(quad<kQuad>(row), kInts, &out.quads[kQuad][row]);
      if constexpr (kQuad + 1 < kQuads) unpack<kQuad + 1>(row, out);
    }
  };

  static HWY_INLINE void add_block(PackedBlock block, const PanelRow* scales, const ActivationBlock* inputs,
                                   std::size_t stride, int tokens, PanelRow* sums) {
    const PanelRow* offsets = kCoding.offsets ? scales + kSpanGroups : nullptr;
    if constexpr (kHasTileOfEight) {
      for (; tokens >= 8; tokens -= 8, inputs += 8, sums += 8) {
        for (int token = 0; token < 8; ++token) prefetch_near(inputs + stride + token);
        Tile<kArithmetic, 8>::add(block, scales, offsets, inputs, sums);
      }
      if (tokens >= 4) {
        Tile<kArithmetic, 4>::add(block, scales, offsets, inputs, sums);
        tokens -= 4, inputs += 4, sums += 4;
      }
    }
    // Unpacking to memory would not pay for an odd token. The portable target treats every token so.
    const int alone = kLanes == 1 ? tokens : tokens % 2;
    for (int token = 0; token < alone; ++token)
      Tile<kArithmetic, 1>::add(block, scales, offsets, inputs + token, sums + token);
    if constexpr (kLanes > 1) {
      if (tokens <= 1) return;
      UnpackedBlock unpacked;
#pragma GCC unroll 1
      for (int row = 0; row < kPanelRows; row += kLanes) block.unpack(row, unpacked);
      add_pairs<kArithmetic>(unpacked, scales, offsets, inputs + alone, stride, tokens - alone, sums + alone);
    }
  }

  /// Before its shift.
  static HWY_INLINE Floats value_of(Ints factor) {
    if constexpr (kFloatFactors) return widen_e4m3(factor);
    if constexpr (kCoding.factor_kind == Coding::Factors::odd)
      factor = hn::Or(hn::Add(factor, factor), hn::Set(kInts, 1));
    if constexpr (kCoding.factor_zero != 0) factor = hn::Sub(factor, hn::Set(kInts, kCoding.factor_zero));
    return hn::ConvertTo(kFloats, factor);
  }

  template <bool kDivides, int kIndex = 0>
  static HWY_INLINE void apply_factors(const std::byte* words, Floats scale, Floats offset, int row, Scales& out) {
    Floats factor = value_of(load_field<kCoding.factor_bits, 32, kIndex>(words));
    if constexpr (kCoding.factor_shift != 0) factor = hn::Mul(factor, splat(1.0F / (1 << kCoding.factor_shift)));
    store(kDivides ? hn::Div(factor, scale) : hn::Mul(kIndex < kSpanGroups ? scale : offset, factor),
          &out[kIndex][row]);
    if constexpr (kIndex + 1 < kCoding.factors()) apply_factors<kDivides, kIndex + 1>(words, scale, offset, row, out);
  }

  static HWY_INLINE void read_factors(const std::byte* header, bool divides, Scales& out) {
#pragma GCC unroll 1
    for (int row = 0; row < kPanelRows; row += kLanes) {
      const std::byte* words = header + PackedForm::factors_at(kCoding, kFactorScaling) + row * 4;
      if constexpr (kFloatFactors) {
        const Floats scale = load(reinterpret_cast<const float*>(header) + row);
        divides ? apply_factors<true>(words, scale, scale, row, out)
                : apply_factors<false>(words, scale, scale, row, out);
      } else {
        const std::byte* offsets = header + (kCoding.offsets ? kPanelRows * 2 : 0);
        apply_factors<false>(words, load_f16(header + row * 2), load_f16(offsets + row * 2), row, out);
      }
    }
  }

  static HWY_INLINE void read_zero_points(const std::byte* header, Scaling scaling, Scales& out) {
    widen_scales<kPanelRows>(scaling.type, header, out);
    for (int row = 0; row < kPanelRows; row += kLanes) {
      const Ints zeros = hn::PromoteTo(kInts, load_narrow<std::uint8_t>(header + kPanelRows * scaling.bytes() + row));
      store(hn::Mul(hn::Neg(hn::ConvertTo(kFloats, zeros)), load(&out[0][row])), &out[1][row]);
    }
  }

  static HWY_INLINE void read_header(const std::byte* header, Scaling scaling, Scales& out) {
    if constexpr (kFactors) {
      read_factors(header, scaling.divides, out);
    } else if constexpr (kCoding.offsets) {
      scaling.zero_points ? read_zero_points(header, scaling, out)
                          : widen_scales<2 * kPanelRows>(scaling.type, header, out);
    } else {
      widen_scales<kPanelRows>(scaling.type, header, out);
    }
  }
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
