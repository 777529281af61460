// A panel of floats or FP8 times activations in fp32. Included once for each target.

#if defined(QUIRE_FLOAT_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_FLOAT_PANEL_INL_H
#undef QUIRE_FLOAT_PANEL_INL_H
#else
#define QUIRE_FLOAT_PANEL_INL_H
#endif

#include <algorithm>

#include "backend/cpu/simd/block_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

/// Spreads the reading of upcoming weights evenly over the passes through the current panel.
struct Prefetcher {
  const std::byte* next;
  int lines_per_block;
  bool is_lone_pass;

  Prefetcher(const Panel& panel, int passes)
      : next(panel.data + (passes == 1 ? 0 : panel.form.panel_bytes(panel.blocks))),
        lines_per_block(divide_up<int>(panel.form.panel_bytes(panel.blocks), panel.blocks * kLineBytes * passes)),
        is_lone_pass(passes == 1) {}

  HWY_INLINE void advance() {
    if (is_lone_pass) prefetch_stream(next, lines_per_block * kLineBytes, streams_near());
    for (int line = 0; line < lines_per_block && !is_lone_pass; ++line) prefetch(next + line * kLineBytes);
    next += lines_per_block * kLineBytes;
  }
};

/// One pass through a panel of floats: some of its rows, times a few tokens.
struct Pass {
  const Panel* panel;
  int first_row;
  const float* const* inputs;
  PanelRow* sums;  ///< [tokens]
};

inline constexpr int kFloatTokens = kLanes == 1 ? 2 : kRegisters == 32 ? 8 : 6;

/// An e4m3 whose bits are moved into an f16 reads as 2^-8 of its value, subnormals included.
HWY_INLINE Floats load_e4m3_over_256(const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
  return splat(from_f16(load_narrow<std::int8_t>(from).raw << 7 & 0xBF80));
#else
  const hn::Rebind<std::int16_t, decltype(kFloats)> shorts;
  const auto moved =
      hn::And(hn::ShiftLeft<7>(hn::PromoteTo(shorts, load_narrow<std::int8_t>(from))), hn::Set(shorts, ~0x4000));
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kFloats)>(), moved));
#endif
}

template <WeightFormat kFormat>
HWY_INLINE Floats load_weights(const std::byte* from, Floats scales) {
  if constexpr (kFormat == WeightFormat::f32) return load(reinterpret_cast<const float*>(from));
  if constexpr (kFormat == WeightFormat::fp8) return hn::Mul(load_e4m3_over_256(from), scales);
  return kFormat == WeightFormat::f16 ? load_f16(from) : load_bf16(from);
}

template <WeightFormat kFormat, int kTokens, int kVectors>
HWY_INLINE void run_pass(const Pass& pass, Prefetcher& prefetcher) {
  constexpr int kElementBytes = facts_of(kFormat).bytes;
  Floats sums[kTokens][kVectors];
  const float* inputs[kTokens];
  for (int token = 0; token < kTokens; ++token) {
    inputs[token] = pass.inputs[token];
    for (Floats& sum : sums[token]) sum = hn::Zero(kFloats);
  }
  Floats scales[kVectors];
  for (Floats& scale : scales) scale = hn::Zero(kFloats);
  const std::byte* from = pass.panel->data + pass.first_row * kElementBytes;
  for (std::ptrdiff_t block = 0, next_span = 0; block < pass.panel->blocks; ++block) {
    prefetcher.advance();
    if (kFormat == WeightFormat::fp8 && block == next_span) {
      const float* stored = reinterpret_cast<const float*>(from - pass.first_row) + pass.first_row;
      for (int vector = 0; vector < kVectors; ++vector)
        scales[vector] = hn::Mul(load(stored + vector * kLanes), splat(256));
      from += kWordBytes;
      next_span += pass.panel->form.span_blocks();
    }
#pragma GCC unroll 2
    for (std::ptrdiff_t column = block * kBlockColumns; column < (block + 1) * kBlockColumns; ++column) {
      Floats weights[kVectors];
      for (int vector = 0; vector < kVectors; ++vector) {
        weights[vector] = load_weights<kFormat>(from + vector * kLanes * kElementBytes, scales[vector]);
      }
      for (int token = 0; token < kTokens; ++token) {
        const Floats input = splat(inputs[token][column]);
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[token][vector] = fma(weights[vector], input, sums[token][vector]);
        }
      }
      from += kPanelRows * kElementBytes;
    }
  }
  for (int token = 0; token < kTokens; ++token) {
    for (int vector = 0; vector < kVectors; ++vector) {
      store(sums[token][vector], &pass.sums[token][pass.first_row + vector * kLanes]);
    }
  }
}

/// Vectors of rows in one pass. A lone token has registers to spare for more.
constexpr int vectors_for(int tokens) {
  return std::min(kPanelRows / kLanes, tokens == 1 && kLanes > 1 ? 4 : 2);
}

template <WeightFormat kFormat, int kTokens>
HWY_NOINLINE void run_passes(int tokens, Pass pass, Prefetcher& prefetcher) {
  if constexpr (kTokens > 1) {
    if (tokens < kTokens) return run_passes<kFormat, kTokens - 1>(tokens, pass, prefetcher);
  }
  Prefetcher local = prefetcher;
  for (; pass.first_row < kPanelRows; pass.first_row += vectors_for(kTokens) * kLanes) {
    run_pass<kFormat, kTokens, vectors_for(kTokens)>(pass, local);
  }
  prefetcher = local;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
