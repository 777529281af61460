#include "engine/setup/memory_manager.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/support.h"

namespace quire::testing {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

Placement on_gpu_and_cpu(const Gpu& gpu) {
  return {.parts = {{.device = gpu.choice, .weights = {.gpu = 50}, .pool_bytes = 20, .step_bytes = 10, .host_bytes = 7},
                    {.pool_bytes = 200, .step_bytes = 100, .host_bytes = 500}},
          .host_cache_bytes = 1000};
}

TEST(MemoryManager, ABudgetIsWhatIsFreeLessHeadroomAndNoMoreThanItsFlag) {
  const std::vector<Gpu> gpus{{.choice = {DeviceChoice::Kind::cuda, 0}, .free_bytes = 8000 * kMebibyte},
                              {.choice = {DeviceChoice::Kind::cuda, 1}, .free_bytes = 1000 * kMebibyte}};
  const Budgets left = MemoryManager({.gpu_memory = 2000 * kMebibyte, .weight_memory = 5}, 4000 * kMebibyte).left(gpus);
  EXPECT_THAT(left.host / kMebibyte, ::testing::AllOf(::testing::Gt(3600), ::testing::Lt(3900)));
  EXPECT_EQ(left.host_weights, 5);
  EXPECT_EQ(left.gpus[0].bytes, 2000 * kMebibyte);
  EXPECT_THAT(left.gpus[1].bytes / kMebibyte, ::testing::AllOf(::testing::Gt(900), ::testing::Lt(1000)));
}

TEST(MemoryManager, AnIntegratedGpuDrawsOnTheHostsBudget) {
  const std::vector<Gpu> gpus{
      {.choice = {DeviceChoice::Kind::vulkan, 0}, .kind = "integrated", .free_bytes = 8000 * kMebibyte}};
  MemoryManager memory({}, 4000 * kMebibyte);
  const Budgets before = memory.left(gpus);
  EXPECT_LT(before.gpus.front().bytes, before.host);
  const auto held = memory.reserve(on_gpu_and_cpu(gpus.front()));
  EXPECT_EQ(before.host - memory.left(gpus).host, 1807 + 80);
  EXPECT_EQ(MemoryManager({.gpu_memory = 6000 * kMebibyte}, 4000 * kMebibyte).left(gpus).gpus.front().bytes,
            6000 * kMebibyte);
}

TEST(MemoryManager, ModelsShareTheBudgetsAndGiveTheirBytesBack) {
  const std::vector<Gpu> gpus{{.choice = {DeviceChoice::Kind::cuda, 0}, .free_bytes = kMebibyte}};
  MemoryManager memory({.gpu_memory = 1000, .weight_memory = 1000}, 1000 * kMebibyte);
  const std::size_t host = memory.left(gpus).host;
  const auto taken = [&] {
    const Budgets left = memory.left(gpus);
    return std::vector{host - left.host, 1000 - left.host_weights, 1000 - left.gpus.front().bytes};
  };
  {
    const auto first = memory.reserve(on_gpu_and_cpu(gpus.front()));
    EXPECT_THAT(taken(), ::testing::ElementsAre(1807, 507, 80));
    EXPECT_EQ(error_of([&] { memory.reserve(on_gpu_and_cpu(gpus.front())); }),
              "the weights would take 500 B, but only 486 B of --weight-memory is free");
    EXPECT_THAT(taken(), ::testing::ElementsAre(1807, 507, 80));
  }
  EXPECT_THAT(taken(), ::testing::Each(0));
}

}  // namespace
}  // namespace quire::testing
