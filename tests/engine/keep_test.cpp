// Under `--keep system` each sequence has a `keep` of its own. It must give the bits of that number as the flag.

#include <gtest/gtest.h>

#include "engine/gpus.h"

namespace quire::testing {
namespace {

using KeepCell = std::tuple<DeviceChoice, const char*>;

class OwnKeep : public ::testing::TestWithParam<KeepCell> {};

TEST_P(OwnKeep, GivesTheBitsOfThatNumberInOneBatchAndSharesOnlyWhatIsEqual) {
  const auto& [device, name] = GetParam();
  if (device.kind != DeviceChoice::Kind::cpu) {
    if (const std::string why = why_no_gpu(device); !why.empty()) GTEST_SKIP() << why;
  }
  const EngineOptions options{
      .device = device, .threads = 1, .max_context = 128, .cache_memory = 4 << 20, .max_kv_size = 70};
  std::vector<EngineRequest> requests;
  std::vector<StreamUpdate> expected;
  for (const auto& [system, keep] : {std::pair{0, 4}, {20, 20}, {60, 35}}) {
    requests.push_back(request_for(random_tokens(100, 1), 4));
    requests.back().chat.system_end = TokenIndex(system);
    EngineOptions fixed = options;
    fixed.keep = keep;
    expected.push_back(run_cold(tiny_model(name), fixed, {requests.back()}).front());
  }
  EXPECT_NE(expected[0].tokens, expected[2].tokens);

  Engine engine(tiny_model(name), options);
  const std::vector<StreamUpdate> together = run_together(engine, requests);
  expect_equal(together, expected, "together");
  if (!engine.info().is_recurrent) {
    EXPECT_EQ(together[2].cached_tokens, 64);  // The page that holds token 70 is each one's own.
  }
  expect_hits(run_one_by_one(engine, requests), requests, expected, "warm");
}

std::string name_of_keep_cell(const ::testing::TestParamInfo<KeepCell>& test) {
  return fmt::format("{}_{}", name_of(std::get<0>(test.param)), std::get<1>(test.param));
}

INSTANTIATE_TEST_SUITE_P(Devices, OwnKeep,
                         ::testing::Combine(::testing::Values(DeviceChoice{}, kCuda, kVulkan),
                                            ::testing::Values("llama", "gemma3", "qwen3_5", "glm_moe_dsa")),
                         name_of_keep_cell);

TEST(PeakPages, HoldForEveryKeepThatABoundAllows) {
  for (const int window : {kUnlimited, 33, 100, 250}) {
    for (int size = 10; size < 300; size += 7) {
      const AttentionSpan span{window, {size, 4, size / 2}};
      int most = 0;
      for (int keep = 4; keep <= size / 2; ++keep) most = std::max(most, span.with_keep(keep).peak_pages(1000));
      ASSERT_EQ(span.peak_pages(1000), most) << window << " " << size;
    }
  }
}

}  // namespace
}  // namespace quire::testing
