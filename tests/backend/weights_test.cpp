// Packing and the product kernels, for every format, against the weights that `dequantize_row` gives.

#include <deque>
#include <numeric>

#include <gtest/gtest.h>

#include "backend/cpu/kernels.h"
#include "random_matrix.h"

namespace quire::cpu {
namespace {

using testing::dequantized;
using testing::every_format;
using testing::Packed;
using testing::random_floats;
using testing::RandomMatrix;
using Floats = std::vector<float>;
using enum WeightFormat;

constexpr int kRows = 41;

/// Several spans, of which the last is partial where the format allows.
int columns_for(WeightFormat format) {
  if (coding_of(format).factor_kind == Coding::Factors::e4m3) return format == nvfp4 ? 304 : 320;
  return facts_of(format).columns == 256 ? 512 : is_coded(format) ? 160 : 150;
}

/// Calls `body(rows, columns)` for each format, and for each kind of grid that it can have.
template <typename Body>
void for_each_form(const Body& body) {
  static const std::deque<RandomMatrix> matrices = [] {
    std::deque<RandomMatrix> made;
    for (const WeightFormat format : every_format()) {
      for (const auto& [type, tile] : {std::pair{bf16, 64}, {f16, 32}, {f32, 128}}) {
        made.emplace_back(
            format, kRows, columns_for(format),
            ScaleGrid{
                .format = type, .tile_rows = 12, .tile_columns = tile, .divides = format == nvfp4 && type == f32});
        if (format < nvfp4) break;
      }
    }
    return made;
  }();
  for (const RandomMatrix& matrix : matrices) {
    SCOPED_TRACE(::testing::Message() << name_of(matrix.rows.format) << ", " << name_of(matrix.rows.grid.format));
    body(matrix.rows, columns_for(matrix.rows.format));
  }
}

/// Activations in both of their forms.
struct Inputs {
  Inputs(const Kernels& kernels, int count, int columns)
      : tokens(count),
        width(round_up(columns, kBlockColumns)),
        floats(random_floats(tokens * width, 2)),
        blocks(floats.size() / kBlockColumns) {
    std::fill_n(floats.begin(), width, 1.0F);  // The largest integer sums.
    std::fill_n(floats.begin() + width, kBlockColumns, 0.0F);
    for (int token = 0; token < tokens; ++token) {
      rows.push_back(&floats[token * width]);
      kernels.quantize(rows.back(), width / kBlockColumns, &blocks[token], tokens);
    }
  }

  float quantized(int token, int column) const {
    const ActivationBlock& block = blocks[column / kBlockColumns * tokens + token];
    return block.codes[column % kBlockColumns] * block.scale;
  }

  int tokens;
  int width;
  Floats floats;
  std::vector<const float*> rows;
  std::vector<ActivationBlock> blocks;
};

constexpr int kStride = 64;

/// [tokens][kStride], computed `together` tokens at a time, over ten times `random_floats` of seed 3.
Floats multiply(const Kernels& kernels, const Packed& weights, const Inputs& inputs, int together,
                PanelProduct product = {}) {
  Floats out = random_floats(inputs.tokens * kStride, 3);
  for (float& value : out) value *= 10;
  product.matrix = &weights.matrix;
  product.block_stride = inputs.tokens;
  product.out_stride = kStride;
  for (int first = 0; first < inputs.tokens; first += together) {
    product.floats = &inputs.rows[first];
    product.blocks = &inputs.blocks[first];
    if (first > 0 && product.bf16 != nullptr) product.bf16 += together * product.bf16_stride;
    product.tokens = std::min(together, inputs.tokens - first);
    product.out = &out[first * kStride];
    for (product.panel = 0; product.panel < weights.matrix.panels(); ++product.panel) kernels.multiply(product);
  }
  return out;
}

float largest_of(std::span<const float> values) {
  return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
}

TEST(Packing, KeepsEveryWeightOfEveryFormat) {
  for_each_form([](const StoredRows& rows, int columns) {
    const Packed packed({{rows.take(1, 20, 2), rows.take(0, 1), rows.take(40, 20, -2)}, columns});
    EXPECT_EQ(packed.matrix.bands.size(), 1);
    for (int row = 0; row < kRows; ++row) {
      const int stored = row < 20 ? 1 + 2 * row : row == 20 ? 0 : 40 - 2 * (row - 21);
      ASSERT_EQ(packed.row(row), dequantized(rows, stored, columns)) << row;
    }
  });
}

/// What 256 columns take when packed, beyond the file's blocks, where two bf16 scales lie apart.
int bytes_beyond_blocks(WeightFormat format) {
  if (format == iq4_xs) return 2;                                            // Its factors are padded to a word.
  if (format == iq1_s || format == iq1_m) return format == iq1_s ? 4 : 2;    // The same; and each index has a shift.
  if (format == iq2_xxs || format == iq2_xs || format == iq3_xxs) return 4;  // Every eighth sign is stored too.
  if (format == gguf_nvfp4) return 4;                                        // The tensor's scale.
  if (format < mxfp4) return 0;
  if (format == nvfp4) return 16 + 4;
  if (format == int4 || format == int8) return 2 * 2;
  return Scaling::of({.format = format}).zero_points ? 2 * (2 + 1) : 8;
}

TEST(Packing, TakesAboutWhatTheFileDoes) {
  for (const WeightFormat format : every_format()) {
    const StoredRows rows{.format = format, .grid = {.format = bf16, .tile_columns = 128}, .count = 32};
    const int more = bytes_beyond_blocks(format);
    EXPECT_EQ(PackedMatrix::shaped_for({{rows}, 256}).bytes(),
              32 * (256 / facts_of(format).columns * facts_of(format).bytes + more))
        << name_of(format);
  }
}

TEST(Packing, QuantisesWhateverIsWiderAndKeepsTheRest) {
  for_each_form([](const StoredRows& rows, int columns) {
    for (const WeightFormat target : {q8_0, q4_0}) {
      const Packed packed({{rows.take(2, 3)}, columns, target});
      const bool wider = !is_coded(rows.format) || (target == q4_0 && coding_of(rows.format).bits > 4);
      ASSERT_EQ(packed.matrix.bands[0].form.format, wider ? target : rows.format);
      for (int row = 0; row < 3; ++row) {
        const Floats stored = dequantized(rows, row + 2, columns);
        const Floats got = packed.row(row);
        for (int at = 0; at < columns; ++at) {
          const float largest =
              largest_of(std::span(stored).subspan(at / 32 * 32, std::min(32, columns - at / 32 * 32)));
          // Half a step; but q4_0 has no +8. The scale is rounded to f16.
          ASSERT_NEAR(got[at], stored[at], wider ? largest * (target == q8_0 ? 0.0045 : 0.126) + 127 * 0x1p-25 : 0);
        }
      }
    }
  });
}

class Product : public ::testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels_ = *GetParam();
};

TEST_P(Product, ActivationsAreRoundedToTheNearestCodeAndSummed) {
  const Inputs inputs(kernels_, 5, 96);
  for (int at = 0; at < 5 * 96; ++at) ASSERT_NEAR(inputs.quantized(at / 96, at % 96), inputs.floats[at], 0.501 / 127);
  for (const ActivationBlock& block : inputs.blocks) {
    EXPECT_EQ(block.half_sums[0], std::accumulate(block.codes.begin(), block.codes.begin() + 16, 0));
    EXPECT_EQ(block.half_sums[1], std::accumulate(block.codes.begin() + 16, block.codes.end(), 0));
    EXPECT_EQ(block.sum, block.half_sums[0] + block.half_sums[1]);
    EXPECT_EQ(block.negated_sum, -block.sum);
    for (const int half : {0, 1}) EXPECT_EQ(block.negated_half_sums[half], -block.half_sums[half]);
  }
}

TEST_P(Product, MatchesAPlainSum) {
  for_each_form([&](const StoredRows& rows, int columns) {
    const Inputs inputs(kernels_, 3, columns);
    const Floats out = multiply(kernels_, Packed({{rows}, columns}), inputs, 3);
    for (int row = 0; row < kStride; ++row) {
      const Floats weights = row < kRows ? dequantized(rows, row, columns) : Floats(columns);
      // A few roundings for each column, of terms that are at most the largest weight.
      const double tolerance = largest_of(weights) * columns * 0x1p-22;
      for (int token = 0; token < inputs.tokens; ++token) {
        double sum = 0;
        for (int at = 0; at < columns; ++at) {
          sum += double{weights[at]} * (is_coded(rows.format) ? inputs.quantized(token, at) : inputs.rows[token][at]);
        }
        ASSERT_NEAR(out[token * kStride + row], sum, tolerance) << row << ", " << token;
      }
    }
  });
}

TEST_P(Product, GivesTheSameBitsHoweverManyTokensShareAPass) {
  for_each_form([&](const StoredRows& rows, int columns) {
    const Packed weights({{rows}, columns});
    const Inputs inputs(kernels_, rows.format == q4_0 ? 131 : 15, columns);
    const Floats alone = multiply(kernels_, weights, inputs, 1);
    for (const int together : {2, 4, 6, 7, 8, 131})
      ASSERT_EQ(multiply(kernels_, weights, inputs, together), alone) << together;
  });
}

TEST_P(Product, InBf16IsCloseAndTheSameHoweverManyTokensShareAPass) {
  if (kernels_.round_to_bf16 == nullptr) GTEST_SKIP() << "no bf16 dot products";
  constexpr int kWidth = 96;
  const RandomMatrix stored(bf16, kRows, kWidth);
  const Packed weights({{stored.rows}, kWidth});
  const Inputs inputs(kernels_, 27, kWidth);
  std::vector<Bf16Pair> rounded(inputs.floats.size() / 2);
  kernels_.round_to_bf16(inputs.floats.data(), inputs.tokens * kWidth / kBlockColumns, rounded.data());
  const PanelProduct product{.bf16 = rounded.data(), .bf16_stride = kWidth / 2};

  const Floats alone = multiply(kernels_, weights, inputs, 1, product);
  for (const int together : {2, 5, 12, 27}) ASSERT_EQ(multiply(kernels_, weights, inputs, together, product), alone);
  const Floats exact = multiply(kernels_, weights, inputs, 1);
  EXPECT_NE(alone, exact);
  for (std::size_t at = 0; at < exact.size(); ++at) {
    const int row = static_cast<int>(at % kStride);
    // Each input is below 1, and is rounded to 8 bits.
    ASSERT_NEAR(alone[at], exact[at], row < kRows ? largest_of(weights.row(row)) * kWidth * 0x1p-9 : 0) << at;
  }
}

TEST_P(Product, Fp8EqualsItsWeightsAsFloatsAndKeepsItsNan) {
  std::vector<std::uint8_t> codes(256 * 32);
  for (int code = 0; code < 256; ++code) codes[code * 32 + code % 32] = code;
  const float scale = 0.3F;
  const StoredRows rows{fp8,
                        reinterpret_cast<const std::byte*>(codes.data()),
                        {reinterpret_cast<const std::byte*>(&scale), nullptr, f32, 256, 32},
                        32};
  const Inputs inputs(kernels_, 2, 32);
  for (int first = 0; first < 256; first += kStride) {
    const Floats out = multiply(kernels_, Packed({{rows.take(first, kStride)}, 32}), inputs, 1);
    for (int row = 0; row < kStride; ++row) {
      const float weight = dequantized(rows, first + row, 32)[row % 32];
      ASSERT_TRUE(std::isnan(weight) ? std::isnan(out[row]) : out[row] == weight) << first + row;
    }
  }
}

TEST_P(Product, GatingMatchesItsFormula) {
  const RandomMatrix stored(f32, kStride, 96);
  const Packed weights({{stored.rows}, 96});
  const Inputs inputs(kernels_, 4, 96);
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

/// The same numbers on every processor. A change that alters one alters users' replies, and must be meant.
TEST_P(Product, EveryInstructionSetGivesTheSameBits) {
  std::uint64_t of_first_release = 0;
  std::uint64_t of_others = 0;
  for_each_form([&](const StoredRows& rows, int columns) {
    constexpr std::array kLastOfFirstRelease{gguf_mxfp4, mxfp4, affine4, affine6, affine8, fp8};
    const bool is_first = rows.format <= iq4_xs || std::ranges::count(kLastOfFirstRelease, rows.format) != 0;
    std::uint64_t& hash = is_first ? of_first_release : of_others;
    const Packed weights({{rows}, columns});
    const Inputs inputs(kernels_, 5, columns);
    for (const Gating::Kind kind : {Gating::Kind::silu, Gating::Kind::gelu_tanh, Gating::Kind::clamped}) {
      const auto result = rows.format == f32 ? PanelProduct::Result::gate : PanelProduct::Result::store;
      for (const float value : multiply(kernels_, weights, inputs, 5, {.result = result, .gating = {kind, 7}})) {
        hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001B3U + (hash >> 40);
      }
      if (result == PanelProduct::Result::store) break;
    }
  });
  EXPECT_EQ(of_first_release, 15980915249872294117U);
  EXPECT_EQ(of_others, 2825820882200100044U);
}

INSTANTIATE_TEST_SUITE_P(Sets, Product, ::testing::ValuesIn(supported_kernels()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace quire::cpu
