// The engine on a GPU, under its native numerics. Accuracy is tested in reference_test.cpp, vision_test.cpp and
// cuda_test.cpp.

#include <thread>

#include "engine/gpus.h"

namespace quire::testing {
namespace {

/// On an engine that runs just so many sequences: more urgent work arrives with the first token.
std::vector<StreamUpdate> run_interrupted(Engine& engine, const std::vector<EngineRequest>& requests) {
  std::optional<Stream> urgent;
  const auto interrupt = [&] {
    if (!urgent) urgent = engine.submit({.prompt = {1}, .max_tokens = 1, .priority = -1});
  };
  std::vector<StreamUpdate> replies;
  for (Stream& stream : engine.submit(requests, interrupt)) replies.push_back(stream.drain());
  return replies;
}

std::size_t prompt_length(const EngineRequest& request) {
  return request.prompt.size();
}

class GpuExactness : public GpuCellTest {};

TEST_P(GpuExactness, HoldsInAnyBatchAndChunkColdWarmPreemptedAndFromDisk) {
  // An emulated GPU is slow, and cuda_test.cpp restores its state from disk.
  const bool is_long = GetParam().device.kind == kVulkan.kind || long_tests();
  std::vector<EngineRequest> requests =
      is_long ? requests_for({1, 31, 33, 70, 140}, 12, 1) : requests_for({1, 30, 67}, 5, 1);
  if (is_long) requests[1].max_tokens = requests[2].max_tokens = 70;
  if (!is_long) options_.max_context = std::ranges::max(requests, {}, prompt_length).prompt.size() + 8;
  const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);

  const ScratchFolder folder;
  EngineOptions options = options_;
  options.tiers.cache_dir = folder.path();
  options.max_num_seqs = requests.size();
  {
    Engine engine(model_, options);
    expect_equal(run_together(engine, requests), cold, "batched");
    // Nobody is preempted while a write has a lease.
    while (engine.stats().pending_writes > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    expect_hits(run_interrupted(engine, requests), requests, cold, "warm and preempted");
    EXPECT_GT(engine.stats().preemptions, 0);
  }
  if (is_long) {
    Engine restarted(model_, options);
    expect_hits(run_together(restarted, requests), requests, cold, "from disk");
  }
  options = options_;
  options.device = {};
  options_.cache_memory = smallest_pool(model_, options);
  options_.prefill_step_size = 13;
  Engine tight(model_, options_);
  expect_equal(run_together(tight, requests), cold, "in small chunks and the smallest pool");
  EXPECT_GT(tight.stats().evicted_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Vulkan, GpuExactness,
                         ::testing::Values(GpuCell{"llama", Quantize::q4_0, 4, 70, kVulkan},
                                           GpuCell{"gpt_oss_mxfp4", Quantize::as_stored, 8, {}, kVulkan},
                                           GpuCell{"glm_moe_dsa", Quantize::as_stored, 16, 70, kVulkan},
                                           GpuCell{"qwen3_5_vision", Quantize::as_stored, 16, {}, kVulkan}),
                         name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaSample, GpuExactness, ::testing::ValuesIn(kSampledCudaCells), name_of_cell);
INSTANTIATE_TEST_SUITE_P(CudaFamilies, GpuExactness, ::testing::ValuesIn(kOtherCudaCells), name_of_cell);

class GpuEngine : public GpuTest {};

TEST_P(GpuEngine, SteadyStepsCreateNoObjectTakeNoMemoryAndCopyLittle) {
  Engine engine(tiny_model("llama"), {.device = GetParam(),
                                      .max_context = 6000,
                                      .cache_memory = 1 << 20,
                                      .max_kv_size = 40,
                                      .speculate = Speculate::off});
  constexpr int kFirstSteps = 8;  // In which CUDA captures its graphs.
  run(engine, request_for({1}, kFirstSteps));
  const EngineStats start = engine.stats();
  const int steps = long_tests() ? 5000 : GetParam().kind == kVulkan.kind ? 500 : 100;
  run(engine, request_for({2}, steps));
  const EngineStats end = engine.stats();
  const DeviceUsage before = start.device.value_or(DeviceUsage());
  const DeviceUsage after = end.device.value_or(DeviceUsage());

  EXPECT_EQ(end.steps - start.steps, steps);
  EXPECT_GT(end.overlapped_steps - start.overlapped_steps, steps * 9 / 10);
  EXPECT_GT(before.objects, 0);
  EXPECT_GT(before.bytes, engine.info().cache_bytes);
  EXPECT_EQ(std::tuple(after.objects, after.created_objects, after.bytes),
            std::tuple(before.objects, before.created_objects, before.bytes));
  // A row of this model's logits alone would take 1,280 bytes.
  for (const auto traffic : {&DeviceUsage::step_upload_bytes, &DeviceUsage::step_readback_bytes}) {
    EXPECT_GT(after.*traffic, before.*traffic);
    EXPECT_LT((after.*traffic - before.*traffic) / steps, 1024);
  }
}

TEST_P(GpuEngine, SharesNoRecordWithTheCpu) {
  const ScratchFolder folder;
  for (const DeviceChoice& device : {DeviceChoice(), GetParam()}) {
    Engine engine(tiny_model("llama"),
                  {.device = device, .cache_memory = 1 << 20, .tiers = {.cache_dir = folder.path()}});
    EXPECT_EQ(run(engine, request_for(random_tokens(70, 1), 1)).cached_tokens, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, GpuEngine, ::testing::Values(kVulkan, kCuda), name_of_device);

}  // namespace
}  // namespace quire::testing
