// Matrix products. Every output is one chain of FMAs in column order, so tiling changes no bit.

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr int kLineBytes = 64;

/// How far ahead a lone pass prefetches.
constexpr int kStreamAheadBytes = 4096;

/// Spreads the reading of upcoming weights evenly over the passes through the current panel.
struct Prefetcher {
  const std::byte* next;
  int lines_per_block;

  HWY_INLINE void advance() {
    for (int line = 0; line < lines_per_block; ++line, next += kLineBytes) prefetch(next);
  }
};

/// One pass through a panel: some of its rows, times a few tokens.
struct Pass {
  const std::byte* panel;
  int blocks;
  int first_row;
  const void* const* inputs;
  float (*sums)[kPanelRows];  ///< [tokens]
};

template <int kTokens, int kVectors>
HWY_INLINE void store_sums(const Floats (&sums)[kTokens][kVectors], const Pass& pass) {
  for (int token = 0; token < kTokens; ++token) {
    for (int vector = 0; vector < kVectors; ++vector) {
      store(sums[token][vector], &pass.sums[token][pass.first_row + vector * kLanes]);
    }
  }
}

template <WeightFormat kFormat>
struct FloatTile {
  static constexpr int kMaxTokens = kRegisters == 32 ? 8 : 6;
  static constexpr int kElementBytes = float_bytes(kFormat);

  static HWY_INLINE Floats load_weights(const std::byte* from) {
    if constexpr (kFormat == WeightFormat::f32) return load(reinterpret_cast<const float*>(from));
    return kFormat == WeightFormat::f16 ? load_f16(from) : load_bf16(from);
  }

  template <int kTokens, int kVectors>
  static HWY_INLINE void run(const Pass& pass, Prefetcher& prefetcher) {
    Floats sums[kTokens][kVectors];
    const float* inputs[kTokens];
    for (int token = 0; token < kTokens; ++token) {
      inputs[token] = static_cast<const float*>(pass.inputs[token]);
      for (Floats& sum : sums[token]) sum = hn::Zero(kFloats);
    }
    const std::byte* column_weights = pass.panel + pass.first_row * kElementBytes;
    for (std::ptrdiff_t block = 0; block < pass.blocks; ++block) {
      prefetcher.advance();
#pragma GCC unroll 2
      for (std::ptrdiff_t column = block * kBlockColumns; column < (block + 1) * kBlockColumns; ++column) {
        Floats weights[kVectors];
        for (int vector = 0; vector < kVectors; ++vector) {
          weights[vector] = load_weights(column_weights + vector * kLanes * kElementBytes);
        }
        for (int token = 0; token < kTokens; ++token) {
          const Floats input = splat(inputs[token][column]);
          for (int vector = 0; vector < kVectors; ++vector) {
            sums[token][vector] = fma(weights[vector], input, sums[token][vector]);
          }
        }
        column_weights += kPanelRows * kElementBytes;
      }
    }
    store_sums(sums, pass);
  }
};

constexpr std::array<std::uint8_t, 16> kMxfp4Unsigned = [] {
  std::array<std::uint8_t, 16> table{};
  for (int code = 0; code < 16; ++code) table[code] = kMxfp4Doubled[code] + unsigned_offset(WeightFormat::mxfp4);
  return table;
}();

/// A block's integer products are summed exactly; then the scaled blocks are added in order.
template <WeightFormat kFormat, typename Dot>
struct BlockTile {
  static constexpr int kMaxTokens = kRegisters == 32 ? 6 : 4;

  /// Columns [4 * quad, 4 * quad + 4) of one vector of rows.
  static HWY_INLINE typename Dot::Weights load_weights(const std::byte* codes, int quad) {
    if constexpr (kFormat == WeightFormat::q8_0) {
      return Dot::prepare(hn::LoadU(kInts, reinterpret_cast<const std::int32_t*>(codes + quad * kQuadBytes)));
    } else {
      const Ints both = hn::LoadU(kInts, reinterpret_cast<const std::int32_t*>(codes + quad % 4 * kQuadBytes));
      const Ints nibbles = hn::And(quad < 4 ? both : hn::ShiftRight<4>(both), hn::Set(kInts, 0x0F0F0F0F));
      return Dot::prepare(kFormat == WeightFormat::mxfp4 ? look_up(kMxfp4Unsigned, nibbles) : nibbles);
    }
  }

  template <int kTokens, int kVectors>
  static HWY_INLINE void add_block(const std::byte* block, int first_row, const ActivationBlock* (&inputs)[kTokens],
                                   std::ptrdiff_t index, Floats (&sums)[kTokens][kVectors]) {
    Ints dots[kTokens][kVectors];
    for (int token = 0; token < kTokens; ++token) {
      for (Ints& dot : dots[token]) dot = Dot::start(inputs[token][index].correction);
    }
#pragma GCC unroll 8
    for (int step = 0; step < 8; ++step) {
      const int quad = step / 2 + step % 2 * 4;  // The two nibbles of a byte are used back to back.
      typename Dot::Weights weights[kVectors];
      for (int vector = 0; vector < kVectors; ++vector) {
        weights[vector] = load_weights(block + kScaleBytes + (first_row + vector * kLanes) * 4, quad);
      }
      for (int token = 0; token < kTokens; ++token) {
        std::int32_t four = 0;
        std::memcpy(&four, &inputs[token][index].codes[quad * 4], sizeof four);
        for (int vector = 0; vector < kVectors; ++vector) {
          dots[token][vector] = Dot::add(dots[token][vector], weights[vector], hn::Set(kInts, four));
        }
      }
    }
    for (int vector = 0; vector < kVectors; ++vector) {
      const std::byte* stored = block + (first_row + vector * kLanes) * 2;
      const Floats scales = kFormat == WeightFormat::mxfp4 ? load_bf16(stored) : load_f16(stored);
      for (int token = 0; token < kTokens; ++token) {
        const ActivationBlock& input = inputs[token][index];
        const Floats dot = hn::ConvertTo(kFloats, Dot::finish(dots[token][vector], input.correction));
        sums[token][vector] = fma(dot, hn::Mul(scales, splat(input.scale)), sums[token][vector]);
      }
    }
  }

  template <int kTokens, int kVectors>
  static HWY_INLINE void run(const Pass& pass, Prefetcher& prefetcher) {
    Floats sums[kTokens][kVectors];
    const ActivationBlock* inputs[kTokens];
    for (int token = 0; token < kTokens; ++token) {
      inputs[token] = static_cast<const ActivationBlock*>(pass.inputs[token]);
      for (Floats& sum : sums[token]) sum = hn::Zero(kFloats);
    }
    for (std::ptrdiff_t block = 0; block < pass.blocks; ++block) {
      prefetcher.advance();
      add_block(pass.panel + block * block_bytes(kFormat), pass.first_row, inputs, block, sums);
    }
    store_sums(sums, pass);
  }
};

/// Vectors of rows in one pass. A lone token has registers to spare for more.
constexpr int vectors_for(int tokens) {
  return std::min(kPanelRows / kLanes, tokens == 1 ? 4 : 2);
}

template <typename Tile, int kTokens>
HWY_NOINLINE void run_passes(int tokens, Pass pass, Prefetcher& prefetcher) {
  if constexpr (kTokens > 1) {
    if (tokens < kTokens) return run_passes<Tile, kTokens - 1>(tokens, pass, prefetcher);
  }
  Prefetcher local = prefetcher;
  for (; pass.first_row < kPanelRows; pass.first_row += vectors_for(kTokens) * kLanes) {
    Tile::template run<kTokens, vectors_for(kTokens)>(pass, local);
  }
  prefetcher = local;
}

/// x * sigmoid(argument)
HWY_INLINE Floats times_sigmoid(Floats x, Floats argument) {
  return hn::Div(x, hn::Add(splat(1), exp(hn::Neg(argument))));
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
    case Gating::Kind::clamped: {
      const Floats low_gate = hn::Min(splat(gating.limit), gate);
      const Floats low_up = hn::Max(splat(-gating.limit), hn::Min(splat(gating.limit), up));
      return hn::Mul(times_sigmoid(low_gate, hn::Mul(low_gate, splat(1.702F))), hn::Add(low_up, splat(1)));
    }
  }
  return hn::Mul(times_sigmoid(gate, gate), up);
}

HWY_NOINLINE void write_results(const PanelProduct& product, int first_token, int tokens,
                                const float (*sums)[kPanelRows]) {
  const int first_row = product.panel * kPanelRows;
  for (int token = 0; token < tokens; ++token) {
    float* out = product.out + (first_token + token) * product.out_stride + first_row;
    for (int row = 0; row < kPanelRows; row += kLanes) {
      Floats value = load(&sums[token][row]);
      if (product.matrix->bias != nullptr) value = hn::Add(value, load(product.matrix->bias + first_row + row));
      if (product.result == PanelProduct::Result::add) value = hn::Add(load(out + row), value);
      if (product.result == PanelProduct::Result::gate) value = apply_gating(product.gating, load(out + row), value);
      store(value, out + row);
    }
  }
}

template <typename Tile>
void multiply_with(const PanelProduct& product) {
  const PackedMatrix& matrix = *product.matrix;
  const std::byte* panel = matrix.panel(product.panel);
  int tiles = divide_up(product.tokens, Tile::kMaxTokens);
  const int passes = tiles * kPanelRows / (vectors_for(product.tokens) * kLanes);
  Prefetcher prefetcher{.next = panel + (passes == 1 ? kStreamAheadBytes : matrix.panel_bytes()),
                        .lines_per_block = divide_up<int>(block_bytes(matrix.format) / kLineBytes, passes)};
  const std::byte* const enough = prefetcher.next + matrix.panel_bytes();

  HWY_ALIGN float sums[Tile::kMaxTokens][kPanelRows];
  for (int first = 0; first < product.tokens; --tiles) {
    const int tokens = divide_up(product.tokens - first, tiles);
    run_passes<Tile, Tile::kMaxTokens>(tokens, {panel, matrix.blocks(), 0, product.inputs + first, sums}, prefetcher);
    write_results(product, first, tokens, sums);
    if (prefetcher.next >= enough) prefetcher.lines_per_block = 0;
    first += tokens;
  }
}

}  // namespace

void multiply(const PanelProduct& product) {
  using enum WeightFormat;
  switch (product.matrix->format) {
    case f32:
      return multiply_with<FloatTile<f32>>(product);
    case f16:
      return multiply_with<FloatTile<f16>>(product);
    case bf16:
      return multiply_with<FloatTile<bf16>>(product);
    case q8_0:
      return multiply_with<BlockTile<q8_0, SignedDot>>(product);
    case q4_0:
      return multiply_with<BlockTile<q4_0, NibbleDot>>(product);
    default:
      return multiply_with<BlockTile<mxfp4, SmallDot>>(product);
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
