#include "backend/cuda/products/mixture.h"

namespace quire::testing {
namespace {

using enum WeightFormat;
using Scoring = Routing::Scoring;

Table run_experts(Rig& rig, const Mixture& mixture, const Table& scores, std::span<const int> sizes) {
  const BufferId out = rig.input(random_table(sizes.back(), kMixtureOutputs, 3));
  add_mixture(rig, mixture, scores, out);
  rig.prepare(out);
  return run_invariantly(rig, sizes);
}

constexpr std::array kSteps{1, 3, 17, 200};

TEST(CudaExperts, HaveTheCpusBitsAtAnyNumberOfTokens) {
  expect_cpu_bits(
      [](Rig& rig) {
        return run_experts(rig, {.ups = {{{mxfp4, 64}}}, .accumulate = true}, tied_scores(200, 6), kSteps);
      },
      "cuda_native");
}

TEST(CudaExperts, AllRowsMayChooseTheSame) {
  expect_cpu_bits([](Rig& rig) { return run_experts(rig, {}, Table(300, Floats(6)), std::array{8, 100, 300}); });
}

TEST(CudaExperts, MayDifferInTheirFormatsAndBands) {
  const Mixture mixture{.ups = {{{q4_0, 64}}, {{bf16, 64}}, {{q8_0, 5}, {q5_1, 40}, {fp8, 19}}},
                        .downs = {{{f16, 40}}, {{iq4_nl, 23}, {q8_0, 17}}}};
  expect_cpu_bits([&](Rig& rig) { return run_experts(rig, mixture, tied_scores(200, 6), kSteps); });
}

TEST(CudaExperts, WithoutGatesHaveTheCpusBits) {
  const Mixture mixture{.ups = {{{int4, 64}}, {{nvfp4, 40}, {bf16, 24}}}, .gates = false};
  expect_cpu_bits([&](Rig& rig) { return run_experts(rig, mixture, tied_scores(200, 6), kSteps); });
}

TEST(CudaExperts, WithOrdersOfColumnsHaveTheCpusBits) {
  const Mixture mixture{.ups = {{{uint4, 64}}}, .downs = {{{uint8, 40}}}, .orders = true};
  expect_cpu_bits([&](Rig& rig) { return run_experts(rig, mixture, tied_scores(200, 6), kSteps); }, "cuda_native");
}

TEST(CudaExperts, OfFloatsAreCloseAndBatchInvariantUnderNative) {
  const auto run = [](Rig&& rig) {
    return run_experts(rig, {.ups = {{{bf16, 64}}}, .downs = {{{bf16, 40}}}}, tied_scores(200, 6), kSteps);
  };
  expect_close_rows(run(Rig("cuda_native")), run(Rig("cpu")), 0x1p-10);
}

TEST(CudaExperts, AreRoutedWithTheCpusBitsAndTies) {
  constexpr int kCount = 72;
  for (const Scoring scoring : {Scoring::softmax, Scoring::sigmoid}) {
    for (const bool normalized : {false, true}) {
      for (const bool grouped : {false, true}) {
        SCOPED_TRACE(::testing::Message() << static_cast<int>(scoring) << normalized << grouped);
        expect_cpu_bits([&](Rig& rig) {
          Routing routing{.chosen = grouped ? 5 : 34, .scoring = scoring, .normalized = normalized};
          if (grouped) {
            routing.scales = rig.backend->add_vector(random_floats(kCount, 4));
            routing.bias = rig.backend->add_vector(tied_scores(10, kCount).back());
            routing.groups = 36;
            routing.chosen_groups = 3;
          }
          return run_experts(rig, {kCount, routing}, tied_scores(9, kCount), std::array{9});
        });
      }
    }
  }
}

}  // namespace
}  // namespace quire::testing
