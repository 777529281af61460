#include "backend/cuda/products/matrices.h"

namespace quire::testing {
namespace {

using enum WeightFormat;

const Stack kMixed{{q4_k, 33}, {q4_k, 2}, {bf16, 1}, {q6_k, 70}, {fp8, 14}, {affine4, 3}, {q2_k, 17}};
const Stack kOtherwiseMixed{{q8_0, 1}, {f16, 57}, {q5_k, 82}};
constexpr int kMixedRows = 140;

TEST(CudaProducts, AStackOfFormatsStoresAndAccumulates) {
  expect_cpu_bits([](Rig& rig) {
    const BufferId in = rig.input(random_table(200, 256, 1));
    const BufferId out = rig.buffer(kMixedRows);
    rig.add(op::MatMul{in, add_random_matrix(rig, kMixed, 256, {.bias = true}), out});
    rig.add(op::MatMul{in, add_random_matrix(rig, kOtherwiseMixed, 256), out, true});
    rig.prepare(out);
    return run_invariantly(rig, kTokensForEachKernel);
  });
}

Table run_gated(Rig& rig, const Stack& gate, const Stack& up, Gating gating) {
  const BufferId out = rig.buffer(kMixedRows);
  rig.add(op::GatedMatMul{rig.input(random_table(200, 256, 1, 0.02F)),
                          add_random_matrix(rig, gate, 256, {.bias = true}),
                          add_random_matrix(rig, up, 256, {.seed = 2, .bias = true}), gating, out});
  rig.prepare(out);
  return run_invariantly(rig, kTokensForEachKernel);
}

TEST(CudaProducts, GatesHaveTheCpusBits) {
  using enum Gating::Kind;
  const Stack two_bands{{q4_0, 69}, {mxfp4, 71}};
  for (const Gating gating : {Gating{silu}, Gating{gelu_tanh}, Gating{clamped, 0.7F}, Gating{relu}}) {
    expect_cpu_bits([&](Rig& rig) { return run_gated(rig, two_bands, two_bands, gating); });
  }
}

TEST(CudaProducts, OneLaunchGatesBandsWithDifferentCodebooks) {
  const Stack bands{{iq2_xxs, 33}, {iq3_s, 40}, {iq1_m, 17}, {q4_k, 50}};
  expect_cpu_bits([&](Rig& rig) { return run_gated(rig, bands, bands, {}); });
}

TEST(CudaProducts, AGateMayBeCutDifferentlyFromItsPartner) {
  expect_cpu_bits([](Rig& rig) { return run_gated(rig, kMixed, kOtherwiseMixed, {}); });
}

TEST(CudaProducts, NativeGatesOfFloatsAreCloseAndBatchInvariant) {
  const auto run = [](Rig&& rig) { return run_gated(rig, {{bf16, kMixedRows}}, {{bf16, kMixedRows}}, {}); };
  expect_close_rows(run(Rig("cuda_native")), run(Rig("cpu")), 0x1p-10);
}

Table run_heads(Rig& rig, const std::vector<WeightFormat>& formats) {
  const int heads = static_cast<int>(formats.size());
  const BufferId out = rig.buffer(heads * 21);
  op::HeadMatMul product{{rig.input(random_table(200, heads * 96 + 5, 1)), 3, heads * 96}, {}, out};
  for (unsigned head = 0; head < formats.size(); ++head) {
    product.weights.push_back(add_random_matrix(rig, {{formats[head], 21}}, 96, {.seed = head}));
  }
  rig.add(product);
  rig.prepare(out);
  return run_invariantly(rig, kTokensForEachKernel);
}

TEST(CudaProducts, EachHeadHasItsOwnMatrix) {
  expect_cpu_bits([](Rig& rig) { return run_heads(rig, {q8_0, q8_0, f16, q4_1, q8_0, f32}); });
  const auto run = [](Rig&& rig) { return run_heads(rig, {bf16, q8_0, bf16}); };
  expect_close_rows(run(Rig("cuda_native")), run(Rig("cpu")), 0x1p-10);
}

TEST(CudaProducts, BlendsRowsOfAStackAsTheCpuDoes) {
  constexpr int kTokens = 9;
  expect_cpu_bits([](Rig& rig) {
    EncoderProgram encoder{1, kTokens, {1, 32}, rig.buffer(32, Buffer::Rows::patches)};
    const BufferId features = rig.buffer(256, Buffer::Rows::tile_merged);
    encoder.features = {features};
    encoder.stages = {{op::MatMul{encoder.pixels, add_random_matrix(rig, {{q8_0, 256}}, 32), features},
                       op::AddBlend{add_random_matrix(rig, kMixed, 256), features}}};
    rig.program.encoder = encoder;
    const BufferId out = rig.buffer(256);
    rig.add(op::TakeFeatures{0, out});
    rig.prepare(out);

    Floats pixels = random_floats(kTokens * 32, 1);
    std::vector<RowBlend> blends;
    blends.reserve(kTokens);
    for (int patch = 0; patch < kTokens; ++patch)
      blends.push_back({{17 * patch, 35, 0, 139 - 3 * patch}, {0.7F, 0.1F, 0, 0.2F}});
    Batch batch = rig.batch_for(0, kTokens);
    batch.piece = {{{TokenIndex(0), TokenIndex(kTokens)}}, 0, 0, kTokens};
    batch.features = {{0, kTokens, 0}};
    return rig.run({.batch = batch, .pixels = pixels.data(), .blends = blends});
  });
}

TEST(CudaProducts, ANormThatIsFusedHasTheCpusBits) {
  for (const int width : {96, 2100}) {
    expect_cpu_bits([&](Rig& rig) {
      const BufferId normed = rig.buffer(width);
      const BufferId out = rig.buffer(20);
      const auto norm = [&](ColumnSlice in, unsigned seed) {
        rig.add(op::Norm{in, rig.backend->add_vector(random_floats(width, seed)), 1e-5F, rig.whole(normed)});
        // The floats read the norm's own result.
        rig.add(op::MatMul{normed, add_random_matrix(rig, {{f32, 20}}, width, {.quantize = q8_0}), out, seed > 1});
        rig.add(op::MatMul{normed, add_random_matrix(rig, {{f32, 20}}, width), out, true});
      };
      norm({rig.input(random_table(5, width + 3, 1)), 1, width}, 1);
      norm(rig.whole(normed), 2);
      rig.prepare(out);
      return rig.run_exactly(5);
    });
  }
}

TEST(CudaProducts, AnInputIsQuantisedAgainOnceItChanges) {
  expect_cpu_bits([](Rig& rig) {
    const BufferId first = rig.input(random_table(5, 64, 1));
    const BufferId second = rig.input(random_table(5, 64, 2));
    const BufferId third = rig.buffer(64);
    const BufferId out = rig.input(random_table(5, 64, 3));
    const MatrixId matrix = add_random_matrix(rig, {{q8_0, 64}}, 64);
    const auto add_product = [&](BufferId in) { rig.add(op::MatMul{in, matrix, out, true}); };
    add_product(first);
    rig.add(op::Embed{rig.matrix(random_table(5, 64, 4)), 1, first});
    add_product(first);
    rig.add(op::Norm{rig.whole(second), rig.backend->add_vector(random_floats(64, 1)), 1e-5F, rig.whole(third)});
    add_product(first);
    add_product(third);
    rig.add(op::Scale{third, 3});
    add_product(third);
    add_product(first);
    rig.prepare(out);
    return rig.run_exactly(5);
  });
}

}  // namespace
}  // namespace quire::testing
