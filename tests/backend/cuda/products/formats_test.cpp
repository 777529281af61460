#include "backend/cuda/products/matrices.h"
#include "backend/self_check/random_weights.h"

namespace quire::testing {
namespace {

using enum WeightFormat;

constexpr std::array kTokenCounts{1, 3, 11, 17, 70, 200};

Table multiply(Rig& rig, const Table& in, MatrixId matrix, int rows, std::span<const int> sizes) {
  const BufferId out = rig.buffer(rows);
  rig.add(op::MatMul{rig.input(in), matrix, out});
  rig.prepare(out);
  return run_invariantly(rig, sizes);
}

Table embed(Rig& rig, MatrixId table, int rows, int columns) {
  const BufferId out = rig.buffer(columns);
  rig.add(op::Embed{table, 1.7F, out});
  rig.prepare(out);
  return rig.run_in_chunks(rows, rows);
}

std::vector<WeightFormat> formats_where(bool coded) {
  std::vector<WeightFormat> formats = every_format();
  std::erase_if(formats, [&](WeightFormat format) { return is_coded(format) != coded; });
  return formats;
}

std::string format_name(const ::testing::TestParamInfo<WeightFormat>& info) {
  return (info.param == gguf_mxfp4 || info.param == gguf_nvfp4 ? "gguf_" : "") + std::string(name_of(info.param));
}

class CudaIntegerFormat : public ::testing::TestWithParam<WeightFormat> {};
class CudaFloatFormat : public ::testing::TestWithParam<WeightFormat> {};
class CudaAnyFormat : public ::testing::TestWithParam<WeightFormat> {};

INSTANTIATE_TEST_SUITE_P(Each, CudaIntegerFormat, ::testing::ValuesIn(formats_where(true)), format_name);
INSTANTIATE_TEST_SUITE_P(Each, CudaFloatFormat, ::testing::ValuesIn(formats_where(false)), format_name);
INSTANTIATE_TEST_SUITE_P(Each, CudaAnyFormat, ::testing::ValuesIn(every_format()), format_name);

/// One block more than 2,048 columns leaves both a round of tiles and, but for K-quants, a tile partly empty.
TEST_P(CudaIntegerFormat, HasTheCpusBitsAtAnyNumberOfTokens) {
  const int columns = 2048 + facts_of(GetParam()).columns;
  Table in = random_table(200, columns, 1);
  std::fill_n(in[0].begin(), 32, 0);
  for (float& value : in[2]) value *= 0x1p-101F;
  const auto run = [&](Rig& rig) {
    return multiply(rig, in, add_random_matrix(rig, {{GetParam(), 37}}, columns, {.bias = true}), 37, kTokenCounts);
  };
  expect_cpu_bits(run, "cuda_native");
}

TEST_P(CudaFloatFormat, HasTheCpusBitsUnderPortable) {
  expect_cpu_bits([](Rig& rig) {
    return multiply(rig, random_table(200, 557, 1), add_random_matrix(rig, {{GetParam(), 70}}, 557, {.bias = true}), 70,
                    kTokenCounts);
  });
}

/// Rounding two factors to 11 bits errs by at most 2^-10 of a term, and less of a sum of many.
TEST_P(CudaFloatFormat, IsCloseAndBatchInvariantUnderNativeAtAnyMagnitude) {
  Table in = random_table(200, 557, 1);
  for (float& value : in[1]) value *= 1e12F;
  for (float& value : in[2]) value *= 1e-12F;
  in[3][100] = 3e6F;
  const auto run = [&](Rig&& rig) {
    return multiply(rig, in, add_random_matrix(rig, {{GetParam(), 37}}, 557), 37, kTokenCounts);
  };
  expect_close_rows(run(Rig("cuda_native")), run(Rig("cpu")), 0x1p-10);
}

TEST_P(CudaAnyFormat, EmbedsAsTheCpuDoes) {
  const int unit = facts_of(GetParam()).columns;
  const int columns = round_up(std::max(224, 2 * unit), unit);
  const auto run = [&](Rig& rig) {
    return embed(rig, add_random_matrix(rig, {{GetParam(), 21}}, columns), 21, columns);
  };
  expect_cpu_bits(run, "cuda_native");
}

/// The first matrix also brings any codebook, which all share.
TEST_P(CudaAnyFormat, TakesAboutTheFilesSize) {
  const Rig rig("cuda");
  const FormatFacts facts = facts_of(GetParam());
  const auto bytes_after_another = [&] {
    add_random_matrix(rig, {{GetParam(), 32}}, 2048, {.grid = {.format = bf16, .tile_columns = 128}});
    return rig.backend->weight_bytes();
  };
  const std::size_t before = bytes_after_another();
  const double bits = 8.0 * (bytes_after_another() - before) / (32 * 2048);
  const double file_bits = 8.0 * facts.bytes / facts.columns + (GetParam() == nvfp4 ? 0.5 : 0);
  EXPECT_GE(bits, file_bits);
  EXPECT_LE(bits, file_bits + (GetParam() == fp8 ? 0.52 : 0.25));
}

TEST_P(CudaAnyFormat, TheSelfCheckMakesModestWeightsOfTheSameForm) {
  constexpr int kColumns = 768;
  for (const ScaleGrid& grid : {ScaleGrid{.format = f16}, ScaleGrid{.tile_columns = kColumns, .divides = true}}) {
    WeightCatalog catalog;
    const RandomMatrix original(GetParam(), 20, kColumns, grid);
    const WeightCatalog::Matrix shape = catalog.matrix(catalog.add_matrix({{original.rows}, kColumns}));
    EXPECT_EQ(catalog.matrix(probing::RandomWeights().add_matrix(shape, catalog)).forms, shape.forms);
    expect_cpu_bits([&](Rig& rig) {
      const Table rows = embed(rig, probing::RandomWeights().add_matrix(shape, *rig.backend), shape.rows, kColumns);
      for (const Floats& row : rows) {
        EXPECT_GT(dot(row, row), 1.0 / 256);
        EXPECT_LT(dot(row, row), 3 * kColumns);
      }
      return rows;
    });
  }
}

TEST(CudaFormats, NativeTakesWeightsBeyondTheRangeOfF16) {
  for (const float scale : {1e-15F, 1e15F}) {
    const auto run = [&](Rig&& rig) {
      return multiply(rig, random_table(3, 100, 1), rig.matrix(random_table(20, 100, 2, scale)), 20, std::array{3});
    };
    expect_close_rows(run(Rig("cuda_native")), run(Rig("cpu")), 0x1p-10);
  }
}

/// Of its embeddings, and of its products in each kernel.
void expect_cpu_bits_from(const Stack& stack, int columns, const ScaleGrid& grid) {
  int rows = 0;
  for (const auto& [format, count] : stack) rows += count;
  const auto add_matrix = [&](const Rig& rig) { return add_random_matrix(rig, stack, columns, {.grid = grid}); };
  expect_cpu_bits([&](Rig& rig) { return embed(rig, add_matrix(rig), rows, columns); });
  expect_cpu_bits([&](Rig& rig) {
    return multiply(rig, random_table(200, columns, 1), add_matrix(rig), rows, std::array{2, 70, 200});
  });
}

TEST(CudaFormats, ScalesMayHaveAnyTypeAndSpan) {
  const Stack stack{{affine2, 2}, {affine3, 2}, {affine4, 17}, {affine5, 2}, {affine6, 3}, {affine8, 5}, {uint2, 2},
                    {uint3, 2},   {uint4, 11},  {uint8, 2},    {int4, 10},   {int8, 3},    {fp8, 20}};
  for (const auto& [type, span] : {std::pair{f16, 32}, {bf16, 64}, {f32, 96}, {bf16, 128}, {f16, 256}, {f32, 416}}) {
    SCOPED_TRACE(span);
    expect_cpu_bits_from(stack, 416, {.format = type, .tile_rows = 8, .tile_columns = span});
  }
}

TEST(CudaFormats, TheScaleOfNvfp4MayDivide) {
  expect_cpu_bits_from({{nvfp4, 37}}, 400, {.divides = true});
}

TEST(CudaFormats, QuantisesWhileLoadingAsTheCpuDoes) {
  for (const WeightFormat format : {q8_0, q4_0, q4_k}) {
    SCOPED_TRACE(name_of(format));
    expect_cpu_bits([&](Rig& rig) {
      const MatrixId matrix = add_random_matrix(rig, {{bf16, 18}, {fp8, 3}}, 300, {.quantize = format});
      return multiply(rig, random_table(3, 300, 1), matrix, 21, std::array{3});
    });
  }
}

TEST(CudaFormats, LoadsATransposedMatrix) {
  expect_cpu_bits([](Rig& rig) {
    RandomMatrix stored(bf16, 50, 19);
    stored.rows.column_stride = std::exchange(stored.rows.row_stride, 1);
    stored.rows.count = 19;
    return multiply(rig, random_table(3, 50, 1), rig.backend->add_matrix({{stored.rows}, 50}), 19, std::array{3});
  });
}

TEST(CudaFormats, LoadsAMatrixLargerThanAPinnedBuffer) {
  expect_cpu_bits([](Rig& rig) {
    return multiply(rig, random_table(1, 4096, 1), add_random_matrix(rig, {{f32, 1100}}, 4096, {.bias = true}), 1100,
                    std::array{1});
  });
}

}  // namespace
}  // namespace quire::testing
