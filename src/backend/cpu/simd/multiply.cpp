// Matrix products. Every output is one chain of FMAs in column order, so tiling changes no bit.

#include <algorithm>
#include <span>
#include <utility>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/activation-inl.h"
#include "backend/cpu/simd/bf16_panel-inl.h"
#include "backend/cpu/simd/coded_panel-inl.h"
#include "backend/cpu/simd/float_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats apply_gating(const Gating& gating, Floats gate, Floats up) {
  switch (gating.kind) {
    case Gating::Kind::silu:
      break;
    case Gating::Kind::gelu_tanh:
      return hn::Mul(gate_gelu_tanh(gate), up);
    case Gating::Kind::relu:
      return hn::Mul(relu(gate), up);
    case Gating::Kind::clamped: {
      const Floats low_gate = hn::Min(splat(gating.limit), gate);
      const Floats low_up = hn::Max(splat(-gating.limit), hn::Min(splat(gating.limit), up));
      return hn::Mul(times_sigmoid(low_gate, hn::Mul(low_gate, splat(1.702F))), hn::Add(low_up, splat(1)));
    }
  }
  return hn::Mul(times_sigmoid(gate, gate), up);
}

HWY_INLINE void write_row(const PanelProduct& product, const PanelRow sums, const float* bias, float* out) {
  for (int row = 0; row < kPanelRows; row += kLanes) {
    Floats value = load(sums + row);
    if (bias != nullptr) value = hn::Add(value, load(bias + row));
    if (product.result == PanelProduct::Result::add) value = hn::Add(load(out + row), value);
    if (product.result == PanelProduct::Result::gate) value = apply_gating(product.gating, load(out + row), value);
    if (product.result == PanelProduct::Result::own_gate) value = apply_gating(product.gating, value, value);
    store(value, out + row);
  }
}

HWY_NOINLINE void write_results(const PanelProduct& product, const Panel& panel, int first_token, int tokens,
                                const PanelRow* sums) {
  const PackedMatrix& matrix = *product.matrix;
  const float* bias = matrix.bias == nullptr ? nullptr : matrix.bias + panel.first_row;
  float* out = product.out + first_token * product.out_stride + panel.first_row;
  const bool last = panel.first_row + panel.rows == matrix.rows;
  const int owned = last ? round_up(matrix.rows, kPanelRows) - panel.first_row : panel.rows;
  if (owned == kPanelRows) {
    for (int token = 0; token < tokens; ++token)
      write_row(product, sums[token], bias, out + token * product.out_stride);
    return;
  }
  // The outputs after this panel's own are another band's, or lie past the padding.
  PanelRow own_bias{};
  if (bias != nullptr) std::copy_n(bias, panel.rows, own_bias);
  for (int token = 0; token < tokens; ++token, out += product.out_stride) {
    PanelRow own{};
    std::copy_n(out, panel.rows, own);
    write_row(product, sums[token], bias == nullptr ? nullptr : own_bias, own);
    std::copy_n(own, panel.rows, out);
    if (product.result != PanelProduct::Result::add) std::fill(out + panel.rows, out + owned, 0.0F);
  }
}

/// Calls `run(first, tokens, sums, prefetcher)` for tiles of about equal size, each of which makes so many passes.
template <int kMostTokens, typename Run>
HWY_INLINE void for_each_float_tile(const PanelProduct& product, const Panel& panel, int passes, const Run& run) {
  int tiles = divide_up(product.tokens, kMostTokens);
  Prefetcher prefetcher(panel, tiles * passes);
  const std::byte* const enough = prefetcher.next + panel.form.panel_bytes(panel.blocks);
  HWY_ALIGN PanelRow sums[kMostTokens];
  for (int first = 0; first < product.tokens; --tiles) {
    const int tokens = divide_up(product.tokens - first, tiles);
    run(first, tokens, sums, prefetcher);
    write_results(product, panel, first, tokens, sums);
    if (prefetcher.next >= enough) prefetcher.lines_per_block = 0;
    first += tokens;
  }
}

template <WeightFormat kFormat>
void multiply_floats(const PanelProduct& product, const Panel& panel) {
#if HWY_TARGET == HWY_AVX3
  if (kFormat == WeightFormat::bf16 && product.bf16 != nullptr) {
    return for_each_float_tile<kBf16Tokens>(
        product, panel, 1, [&](int first, int tokens, PanelRow* sums, Prefetcher& prefetcher) HWY_ATTR {
          run_bf16_pass<kBf16Tokens>(tokens, panel, product.bf16 + first * product.bf16_stride, product.bf16_stride,
                                     sums, prefetcher);
        });
  }
#endif
  for_each_float_tile<kFloatTokens>(product, panel, kPanelRows / (vectors_for(product.tokens) * kLanes),
                                    [&](int first, int tokens, PanelRow* sums, Prefetcher& prefetcher) HWY_ATTR {
                                      run_passes<kFormat, kFloatTokens>(
                                          tokens, {&panel, 0, product.floats + first, sums}, prefetcher);
                                    });
}

template <Coding kCoding, Summing kSumming>
void multiply_codes(const PanelProduct& product, const Panel& panel) {
  HWY_ALIGN PanelRow sums[kPanelTokens];
  for (int first = 0; first < product.tokens; first += kPanelTokens) {
    const int tokens = std::min(product.tokens - first, kPanelTokens);
    CodedPanel<kCoding, kSumming>::multiply(panel, product.blocks + first, product.block_stride, tokens, sums);
    write_results(product, panel, first, tokens, sums);
  }
}

template <WeightFormat kFormat, Summing kSumming>
constexpr auto kernel_for() {
  if constexpr (is_coded(kFormat)) {
    return &multiply_codes<coding_of(kFormat), kSumming>;
  } else {
    return &multiply_floats<kFormat>;
  }
}

template <Summing kSumming, int... kFormats>
void multiply_any(const PanelProduct& product, std::integer_sequence<int, kFormats...> /*formats*/) {
  static constexpr std::array kKernels{kernel_for<static_cast<WeightFormat>(kFormats), kSumming>()...};
  const PackedMatrix& matrix = *product.matrix;
  const Panel panel =
      product.packed != nullptr ? matrix.panel_at(product.panel, product.packed) : matrix.panel(product.panel);
  if (matrix.bias != nullptr) {
    const auto bias = std::as_bytes(std::span(matrix.bias + panel.first_row, kPanelRows));
    for (std::size_t at = 0; at < bias.size(); at += kLineBytes) prefetch(&bias[at]);
  }
  kKernels[static_cast<int>(panel.form.format)](product, panel);
}

using AllFormats = std::make_integer_sequence<int, kWeightFormats>;

}  // namespace

void multiply(const PanelProduct& product) {
  multiply_any<HWY_TARGET == HWY_AVX2 ? Summing::pairs : Summing::fours>(product, AllFormats());
}

#if HWY_TARGET == HWY_AVX3
void multiply_without_vnni(const PanelProduct& product) {
  multiply_any<Summing::pairs>(product, AllFormats());
}

void round_to_bf16(const float* row, int blocks, Bf16Pair* out) {
  for (int block = 0; block < blocks; ++block, row += kBlockColumns, out += kBlockColumns / 2) {
    __m512i rounded;
    asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(rounded) : "v"(load(row + kLanes).raw), "v"(load(row).raw));
    _mm512_storeu_si512(out, rounded);
  }
}
#elif HWY_TARGET == HWY_AVX2
void multiply_with_vnni(const PanelProduct& product) {
  multiply_any<Summing::fours>(product, AllFormats());
}
#elif HWY_TARGET == HWY_NEON
void multiply_with_i8mm(const PanelProduct& product) {
  multiply_any<Summing::eights>(product, AllFormats());
}
#endif

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
