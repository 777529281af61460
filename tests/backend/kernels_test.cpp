// Each kernel against a slow, obvious twin, on every instruction set that can run; and all sets against each other.

#include "backend/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <span>

#include <gtest/gtest.h>

#include "base/half.h"

namespace quire::cpu {
namespace {

using Floats = std::vector<float>;
using enum WeightFormat;

/// Spread over [-1, 1], the same with every standard library.
Floats random_floats(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() >> 8) * 0x1p-23F - 1;
  return values;
}

template <typename Element>
const std::byte* bytes_of(const std::vector<Element>& elements) {
  return reinterpret_cast<const std::byte*>(elements.data());
}

/// A packed matrix, and the floats that it was made from.
struct Weights {
  Weights(WeightFormat format, int rows, int columns) : original(random_floats(rows * columns, 1)) {
    StoredRows stored{.data = bytes_of(original), .row_stride = static_cast<std::size_t>(columns), .count = rows};
    std::vector<std::uint16_t> halves;
    std::vector<std::uint8_t> codes(original.size() / 2);
    std::vector<std::uint8_t> exponents;
    for (std::size_t at = 0; at < original.size(); ++at) {
      float& value = original[at];
      if (format == f16) value = from_f16(halves.emplace_back(to_f16(value)));
      if (format == bf16) value = from_bf16(halves.emplace_back(std::bit_cast<std::uint32_t>(value) >> 16));
      if (format != mxfp4) continue;
      if (at % 32 == 0) exponents.push_back(122 + at / 32 % 4);
      const int code = static_cast<int>((value + 1) * 8) % 16;
      codes[at / 2] |= code << at % 2 * 4;
      constexpr std::array kMagnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
      value = std::ldexp(code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8], exponents.back() - 127);
    }
    if (format == f16 || format == bf16) stored = {format, bytes_of(halves), {}, stored.row_stride, 1, 0, 1, rows};
    if (format == mxfp4) stored = {format, bytes_of(codes), {bytes_of(exponents)}, stored.row_stride, 1, 0, 1, rows};

    const MatrixSource source{{stored}, columns, is_float(format) ? std::nullopt : std::optional(format)};
    matrix = PackedMatrix::shaped_for(source);
    memory.resize(matrix.bytes());
    matrix.data = memory.data();
    for (int panel = 0; panel < matrix.panels(); ++panel) pack_panel(source, matrix, panel);
  }

  Floats row(int index) const {
    Floats values(matrix.columns);
    unpack_row(matrix, index, values.data());
    return values;
  }

  Floats original;
  std::vector<std::byte> memory;
  PackedMatrix matrix;
};

constexpr int kRows = 64;
constexpr int kColumns = 96;

/// [tokens][kRows], computed `together` tokens at a time. Quantised inputs are replaced by what the kernel saw.
Floats multiply(const Kernels& kernels, const Weights& weights, Floats& inputs, int together,
                PanelProduct product = {}) {
  const int tokens = static_cast<int>(inputs.size()) / kColumns;
  std::vector<ActivationBlock> blocks(inputs.size() / kBlockColumns);
  std::vector<const void*> rows(tokens);
  for (int token = 0; token < tokens; ++token) rows[token] = &inputs[token * kColumns];
  if (!is_float(weights.matrix.format)) {
    kernels.quantize(inputs.data(), static_cast<int>(blocks.size()), weights.matrix.format, blocks.data());
    for (int token = 0; token < tokens; ++token) rows[token] = &blocks[token * kColumns / kBlockColumns];
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      const float seen = blocks[at / 32].codes[at % 32] * blocks[at / 32].scale;
      EXPECT_NEAR(seen, inputs[at], blocks[at / 32].scale * 0.501);
      inputs[at] = seen;
    }
  }
  Floats out = random_floats(tokens * kRows, 3);
  for (float& value : out) value *= 10;
  product.matrix = &weights.matrix;
  product.out_stride = kRows;
  for (int first = 0; first < tokens; first += together) {
    product.inputs = &rows[first];
    product.tokens = std::min(together, tokens - first);
    product.out = &out[first * kRows];
    for (product.panel = 0; product.panel < weights.matrix.panels(); ++product.panel) kernels.multiply(product);
  }
  return out;
}

/// One KV head over one segment, in memory that is NaN wherever nothing was stored.
struct Segment {
  Segment(const Kernels& set, KvFormat kv_format, int stored)
      : kernels(set),
        format(kv_format),
        keys(random_floats(kSegmentTokens * format.head_dim, 4)),
        values(random_floats(kSegmentTokens * format.head_dim, 5)),
        queries(random_floats(kSegmentQueries * format.head_dim, 6)),
        memory(kSegmentPages * format.tile_bytes(), std::byte{0xFF}) {
    for (int slot = 0; slot < stored; ++slot) {
      kernels.store_kv(format, &keys[slot * format.head_dim], &values[slot * format.head_dim], Slot(slot % kPageTokens),
                       &memory[slot / kPageTokens * format.tile_bytes()]);
    }
  }

  /// [queries][partial_floats], for the queries from `first` on.
  Floats attend(int first, std::span<const SegmentJob::Slots> visible) const {
    Floats prepared(visible.size() * format.dims());
    Floats partials(visible.size() * partial_floats(format));
    Floats scratch(segment_scratch_bytes(format) / sizeof(float));
    SegmentJob job{format, static_cast<int>(visible.size()), prepared.data()};
    for (int query = 0; query < job.queries; ++query) {
      kernels.prepare_query(format, &queries[(first + query) * format.head_dim], 0.5F,
                            &prepared[query * format.dims()]);
      job.visible[query] = visible[query];
    }
    for (int page = 0; page < kSegmentPages; ++page) job.tiles[page] = &memory[page * format.tile_bytes()];
    job.scratch = reinterpret_cast<std::byte*>(scratch.data());
    job.partials = partials.data();
    kernels.attend_segment(job);
    return partials;
  }

  double expected(int query, SegmentJob::Slots seen, int dim) const {
    double sum = 0;
    double total = 0;
    for (int slot = seen.begin; slot < seen.end; ++slot) {
      const auto own = queries.begin() + query * format.head_dim;
      const double weight =
          std::exp(0.5 * std::inner_product(own, own + format.head_dim, &keys[slot * format.head_dim], 0.0));
      sum += weight * values[slot * format.head_dim + dim];
      total += weight;
    }
    return sum / total;
  }

  const Kernels& kernels;
  KvFormat format;
  Floats keys;
  Floats values;
  Floats queries;
  std::vector<std::byte> memory;
};

/// Windows that slide over page edges, three queries to a token.
std::vector<SegmentJob::Slots> sliding(int first_end, int width) {
  std::vector<SegmentJob::Slots> visible(kSegmentQueries - 1);
  for (int query = 0; query < std::ssize(visible); ++query) {
    visible[query] = {std::max(first_end + query / 3 - width, 0), first_end + query / 3};
  }
  return visible;
}

class Kernel : public ::testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels_ = *GetParam();
};

TEST(Kernels, TheExpectedSetIsTested) {
  const char* expected = std::getenv("QUIRE_EXPECT_KERNELS");
  EXPECT_EQ(supported_kernels().back()->name, "portable");
  if (expected != nullptr) {
    EXPECT_EQ(supported_kernels().front()->name, expected);
  }
}

TEST(Packing, KeepsStoredWeightsAndRoundsQuantisedOnes) {
  for (const auto& [format, step] :
       {std::pair{f32, 0.0}, {f16, 0.0}, {bf16, 0.0}, {mxfp4, 0.0}, {q8_0, 0.004}, {q4_0, 0.125}}) {
    const Weights weights(format, 41, format == mxfp4 ? 64 : 70);
    for (int row = 0; row < weights.matrix.rows; ++row) {
      const Floats unpacked = weights.row(row);
      for (std::size_t at = 0; at < unpacked.size(); ++at) {
        ASSERT_NEAR(unpacked[at], weights.original[row * unpacked.size() + at], step) << name_of(format);
      }
    }
  }
}

TEST(Halves, RoundTripAndRoundToEven) {
  for (unsigned bits = 0; bits < 0x7BFF; ++bits) {
    ASSERT_EQ(to_f16(from_f16(bits)), bits);
    ASSERT_EQ(to_f16(-(from_f16(bits) + from_f16(bits + 1)) / 2), 0x8000 | (bits + bits % 2));
  }
  EXPECT_EQ(from_f16(0x3C00), 1);
  EXPECT_EQ(from_f16(to_f16(1e9F)), kLargestF16);
}

TEST_P(Kernel, ProductsMatchAPlainSumHoweverManyTokensShareAPass) {
  for (const WeightFormat format : {f32, f16, bf16, q8_0, q4_0, mxfp4}) {
    SCOPED_TRACE(name_of(format));
    const Weights weights(format, kRows, kColumns);
    Floats original = random_floats(19 * kColumns, 2);
    std::fill_n(original.begin(), kColumns, 1.0F);  // The largest integer sums.
    std::fill_n(original.begin() + kColumns, kBlockColumns, 0.0F);
    Floats inputs = original;
    const Floats out = multiply(kernels_, weights, inputs, 1);
    for (std::size_t at = 0; at < out.size(); ++at) {
      const Floats row = weights.row(at % kRows);
      // Each of the additions rounds a partial sum, which stays below 32 here.
      ASSERT_NEAR(out[at], std::inner_product(row.begin(), row.end(), &inputs[at / kRows * kColumns], 0.0),
                  kColumns * 0x1p-20);
    }
    for (const int together : {2, 3, 4, 5, 6, 7, 8, 19}) {
      inputs = original;
      EXPECT_EQ(multiply(kernels_, weights, inputs, together), out) << together;
    }
  }
}

TEST_P(Kernel, GatingMatchesItsFormula) {
  const Weights weights(f32, kRows, kColumns);
  Floats inputs = random_floats(4 * kColumns, 2);
  const Floats ups = multiply(kernels_, weights, inputs, 4);
  const Floats gates = random_floats(ups.size(), 3);
  for (const Gating::Kind kind : {Gating::Kind::silu, Gating::Kind::gelu_tanh, Gating::Kind::clamped}) {
    const Floats out =
        multiply(kernels_, weights, inputs, 4, {.result = PanelProduct::Result::gate, .gating = {kind, 3}});
    for (std::size_t at = 0; at < out.size(); ++at) {
      const double x = gates[at] * 10;
      const double low = std::min(x, 3.0);
      const std::array expected{x / (1 + std::exp(-x)) * ups[at],
                                x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * ups[at],
                                low / (1 + std::exp(-1.702 * low)) * (std::clamp(ups[at], -3.0F, 3.0F) + 1)};
      ASSERT_NEAR(out[at], expected[static_cast<int>(kind)], 2e-5);
    }
  }
}

TEST_P(Kernel, NormsMatchTheirFormulaAtAnyWidth) {
  for (const int width : {1, 15, 16, 24, 200}) {
    const Floats in = random_floats(width, 7);
    const Floats weight = random_floats(width, 8);
    Floats out(width);
    kernels_.normalize(in.data(), weight.data(), width, 0.01F, out.data());
    const double rms = std::sqrt(std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / width + 0.01);
    for (int at = 0; at < width; ++at) ASSERT_NEAR(out[at], in[at] / rms * weight[at], 1e-6);
  }
}

TEST_P(Kernel, AttentionMatchesASoftmaxOverJustTheVisibleSlots) {
  for (const auto& [bits, tolerance] : {std::pair{16, 0.001}, {8, 0.015}, {4, 0.25}}) {
    for (const int head_dim : {8, 48, 64, 96}) {
      for (const auto& [first_end, width] : {std::pair{1, 256}, {29, 2}, {93, 40}}) {
        SCOPED_TRACE(::testing::Message() << bits << " bits, " << head_dim << " dims, window " << width);
        const std::vector<SegmentJob::Slots> visible = sliding(first_end, width);
        const Segment segment(kernels_, {head_dim, bits}, visible.back().end);
        const Floats partials = segment.attend(0, visible);
        const int stride = partial_floats(segment.format);
        for (int query = 0; query < std::ssize(visible); query += 2) {
          const float* partial = &partials[query * stride];
          Floats total(partial, partial + stride);
          Floats out(head_dim);
          kernels_.finish_query(segment.format, total.data(), out.data());
          for (int dim = query % 3; dim < head_dim; dim += 7) {
            ASSERT_NEAR(out[dim], segment.expected(query, visible[query], dim), tolerance);
          }
          ASSERT_EQ(segment.attend(query, {&visible[query], 1}), Floats(partial, partial + stride));
        }
      }
    }
  }
}

TEST_P(Kernel, ANanThatOnlyItsNeighbourSeesNeverReachesAQuery) {
  const std::vector<SegmentJob::Slots> visible{{0, 20}, {0, 21}};
  const Segment segment(kernels_, {64, 16}, 20);
  const Floats partials = segment.attend(0, visible);
  EXPECT_EQ(Floats(partials.begin(), partials.begin() + partial_floats(segment.format)),
            segment.attend(0, {&visible[0], 1}));
}

/// One number for every processor. A change that alters it alters users' replies, and must be meant.
TEST_P(Kernel, EveryInstructionSetGivesTheSameBits) {
  std::uint64_t hash = 0;
  const auto add = [&](const Floats& values) {
    for (const float value : values) {
      hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001B3U + (hash >> 40);
    }
  };
  for (const WeightFormat format : {f32, f16, bf16, q8_0, q4_0, mxfp4}) {
    for (const Gating::Kind kind : {Gating::Kind::silu, Gating::Kind::gelu_tanh, Gating::Kind::clamped}) {
      Floats inputs = random_floats(7 * kColumns, 2);
      add(multiply(kernels_, Weights(format, kRows, kColumns), inputs, 7,
                   {.result = PanelProduct::Result::gate, .gating = {kind, 7}}));
    }
  }
  for (const int bits : {16, 8, 4}) {
    const Segment segment(kernels_, {80, bits}, kSegmentTokens);
    Floats total = segment.attend(0, sliding(249, 300));
    kernels_.merge_partial(segment.attend(1, sliding(99, 50)).data(), 80, total.data());
    kernels_.finish_query(segment.format, total.data(), &total[96]);
    add(total);
  }
  Floats row = random_floats(100, 9);
  const Floats other = random_floats(100, 10);
  kernels_.normalize(row.data(), other.data(), 100, 1e-5F, row.data());
  kernels_.rotate(row.data(), other.data(), 100, row.data());
  kernels_.add_scaled(other.data(), 0.3F, 100, row.data());
  kernels_.softmax(row.data(), 50);
  add(row);
  EXPECT_EQ(hash, 9617842771900170205U);
}

INSTANTIATE_TEST_SUITE_P(Sets, Kernel, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace quire::cpu
