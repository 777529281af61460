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
#include "backend/cpu/simd/coded_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

/// Spreads the reading of upcoming weights evenly over the passes through the current panel.
struct Prefetcher {
  const std::byte* next;
  int lines_per_block;

  HWY_INLINE void advance() {
    for (int line = 0; line < lines_per_block; ++line, next += kLineBytes) prefetch(next);
  }
};

/// One pass through a panel of floats: some of its rows, times a few tokens.
struct Pass {
  const Panel* panel;
  int first_row;
  const float* const* inputs;
  PanelRow* sums;  ///< [tokens]
};

constexpr int kFloatTokens = kLanes == 1 ? 2 : kRegisters == 32 ? 8 : 6;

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

HWY_INLINE Floats apply_gating(const Gating& gating, Floats gate, Floats up) {
  switch (gating.kind) {
    case Gating::Kind::silu:
      break;
    case Gating::Kind::gelu_tanh: {
      // (1 + tanh(y)) / 2 = sigmoid(2y)
      const Floats cubic = hn::Mul(gate, fma(hn::Mul(gate, gate), splat(0.044715F), splat(1)));
      return hn::Mul(times_sigmoid(gate, hn::Mul(cubic, splat(1.5957691216F))), up);
    }
    case Gating::Kind::relu:
      return hn::Mul(hn::IfThenZeroElse(hn::Lt(gate, hn::Zero(kFloats)), gate), up);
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

template <WeightFormat kFormat>
void multiply_floats(const PanelProduct& product, const Panel& panel) {
  int tiles = divide_up(product.tokens, kFloatTokens);
  const int passes = tiles * kPanelRows / (vectors_for(product.tokens) * kLanes);
  const std::size_t bytes = panel.form.panel_bytes(panel.blocks);
  Prefetcher prefetcher{.next = panel.data + (passes == 1 ? kStreamAheadBytes : bytes),
                        .lines_per_block = divide_up<int>(bytes, panel.blocks * kLineBytes * passes)};
  const std::byte* const enough = prefetcher.next + bytes;

  HWY_ALIGN PanelRow sums[kFloatTokens];
  for (int first = 0; first < product.tokens; --tiles) {
    const int tokens = divide_up(product.tokens - first, tiles);
    run_passes<kFormat, kFloatTokens>(tokens, {&panel, 0, product.floats + first, sums}, prefetcher);
    write_results(product, panel, first, tokens, sums);
    if (prefetcher.next >= enough) prefetcher.lines_per_block = 0;
    first += tokens;
  }
}

template <Coding kCoding, Summing kSumming>
void multiply_codes(const PanelProduct& product, const Panel& panel) {
  constexpr int kTokens = 64;
  HWY_ALIGN PanelRow sums[kTokens];
  for (int first = 0, tiles = divide_up(product.tokens, kTokens); tiles > 0; --tiles) {
    const int tokens = divide_up(product.tokens - first, tiles);
    CodedPanel<kCoding, kSumming>::multiply(panel, product.blocks + first, product.block_stride, tokens, sums);
    write_results(product, panel, first, tokens, sums);
    first += tokens;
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
#endif

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
