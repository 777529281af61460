// A panel of bf16 times activations that are rounded to bf16, with AVX-512's dot product. Only for native numerics.
// Every output is one chain over pairs of columns, so here too tiling changes no bit.

#if defined(QUIRE_BF16_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_BF16_PANEL_INL_H
#undef QUIRE_BF16_PANEL_INL_H
#else
#define QUIRE_BF16_PANEL_INL_H
#endif

#include "backend/cpu/simd/float_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

/// Two sums for each fill the registers, and hide the instruction's latency.
inline constexpr int kBf16Tokens = 12;

/// `input` is [tokens][stride], and `sums` is [tokens].
template <int kTokens>
HWY_NOINLINE void run_bf16_pass(int tokens, const Panel& panel, const Bf16Pair* input, std::size_t stride,
                                PanelRow* sums, Prefetcher& prefetcher) {
  if constexpr (kTokens > 1) {
    if (tokens < kTokens) return run_bf16_pass<kTokens - 1>(tokens, panel, input, stride, sums, prefetcher);
  }
  Prefetcher local = prefetcher;
  __m512 totals[kTokens][2] = {};
  const std::byte* from = panel.data;
  for (int block = 0; block < panel.blocks; ++block) {
    local.advance();
#pragma GCC unroll 2
    for (int pair = 0; pair < kBlockColumns / 2; ++pair, ++input, from += 2 * kPanelRows * 2) {
      // In each group of eight rows, the first four go to one vector and the others to the second.
      const __m512i even = _mm512_loadu_si512(from);
      const __m512i odd = _mm512_loadu_si512(from + kPanelRows * 2);
      const __m512i weights[2] = {_mm512_unpacklo_epi16(even, odd), _mm512_unpackhi_epi16(even, odd)};
#pragma GCC unroll 12
      for (int token = 0; token < kTokens; ++token) {
        const __m512i both = _mm512_set1_epi32(static_cast<int>(input[token * stride]));
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
          __m512 total = totals[token][half];
          asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(weights[half]), "v"(both));
          totals[token][half] = total;
        }
      }
    }
  }
  prefetcher = local;
  const __m512i first_rows = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23);
  const __m512i last_rows = _mm512_add_epi32(first_rows, _mm512_set1_epi32(8));
#pragma GCC unroll 12
  for (int token = 0; token < kTokens; ++token) {
    _mm512_storeu_ps(sums[token], _mm512_permutex2var_ps(totals[token][0], first_rows, totals[token][1]));
    _mm512_storeu_ps(sums[token] + kLanes, _mm512_permutex2var_ps(totals[token][0], last_rows, totals[token][1]));
  }
}

#endif

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
