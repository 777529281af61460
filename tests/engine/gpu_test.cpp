// The engine on a Vulkan device. Its accuracy is tested beside the CPU's, in reference_test.cpp and vision_test.cpp.

#include "support/vulkan.h"

#include <gmock/gmock.h>

#include "engine/images.h"

namespace quire::testing {
namespace {

/// A model, its weights, its KV bits, and whether it is bounded.
using VulkanCell = std::tuple<const char*, Quantize, int, bool>;

class VulkanExactness : public ::testing::TestWithParam<VulkanCell> {};

TEST_P(VulkanExactness, HoldsInAnyBatchAndChunkColdWarmPreemptedAndFromDisk) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  const auto [name, quantize, bits, bounded] = GetParam();
  const std::filesystem::path model = tiny_model(name);
  EngineOptions options{.device = kVulkan, .quantize = quantize, .max_context = 200, .kv_bits = bits};
  if (bounded) options.max_kv_size = 70;
  std::vector<EngineRequest> requests;
  for (const int length : {1, 31, 33, 70, 140})
    requests.push_back(request_for(random_tokens(length, length), 12, length));
  requests[1].max_tokens = requests[2].max_tokens = 70;
  if (const std::optional<Vision> vision = Engine(model, {}).info().vision) {
    requests.push_back(PromptParts(*vision).text(9, 1).image(random_image(*vision, {64, 48}, 1)).text(5, 2).ask(6));
  }
  const std::vector<StreamUpdate> cold = run_cold(model, options, requests);
  const auto expect_hits = [&](const std::vector<StreamUpdate>& replies, const char* how) {
    expect_equal(replies, cold, how);
    for (std::size_t at = 0; at < replies.size(); ++at)
      EXPECT_EQ(replies[at].cached_tokens, requests[at].prompt.size() - 1) << how;
  };

  const ScratchFolder folder;
  options.tiers.cache_dir = folder.path();
  {
    Engine engine(model, options);
    expect_equal(run_together(engine, requests), cold, "batched");
    expect_hits(run_together(engine, requests), "warm");
  }
  {
    Engine restarted(model, options);
    expect_hits(run_together(restarted, requests), "from disk");
  }
  options.tiers = {};
  options.prefill_step_size = 13;
  options.cache_memory = smallest_pool(model, options);
  Engine tight(model, options);
  expect_equal(run_together(tight, requests), cold, "in small chunks and the smallest pool");
  EXPECT_GT(tight.stats().evicted_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Kinds, VulkanExactness,
                         ::testing::Values(VulkanCell{"llama", Quantize::q4_0, 4, true},
                                           VulkanCell{"gpt_oss_mxfp4", Quantize::as_stored, 8, false},
                                           VulkanCell{"glm_moe_dsa", Quantize::as_stored, 16, true},
                                           VulkanCell{"qwen3_5_vision", Quantize::as_stored, 16, false}),
                         [](const auto& test) { return std::string(std::get<0>(test.param)); });

TEST(Vulkan, StepsCreateNoObjectAndTakeNoMemory) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  Engine engine(tiny_model("llama"),
                {.device = kVulkan, .max_context = 6000, .max_kv_size = 40, .speculate = Speculate::off});
  const DeviceUsage before = engine.stats().device.value_or(DeviceUsage());
  const int steps = long_tests() ? 5000 : 500;
  run(engine, request_for({1}, steps));
  const DeviceUsage after = engine.stats().device.value_or(DeviceUsage());
  EXPECT_EQ(engine.stats().steps, steps);
  EXPECT_GT(before.objects, 0);
  EXPECT_GT(before.bytes, engine.info().cache_bytes);
  EXPECT_EQ(std::tuple(after.objects, after.created_objects, after.bytes),
            std::tuple(before.objects, before.created_objects, before.bytes));
}

TEST(Vulkan, SharesNoRecordWithTheCpu) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  const ScratchFolder folder;
  for (const DeviceChoice& device : {DeviceChoice(), kVulkan}) {
    Engine engine(tiny_model("llama"), {.device = device, .tiers = {.cache_dir = folder.path()}});
    EXPECT_EQ(run(engine, request_for(random_tokens(70, 1), 1)).cached_tokens, 0);
  }
}

}  // namespace
}  // namespace quire::testing
