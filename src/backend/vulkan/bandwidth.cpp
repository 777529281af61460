#include <algorithm>

#include "backend/vulkan/memory.h"
#include "backend/vulkan/pipelines.h"

namespace quire {

double measure_vulkan_bandwidth(const VulkanOptions& options) {
  using namespace vulkan;
  constexpr std::size_t kWorkgroupBytes = 64 << 10;
  constexpr int kReadings = 4;  // In one submission, so that its own cost counts for little.

  // Larger than any device's cache.
  Device device(options);
  const std::size_t room = std::min({std::size_t{512} << 20, device.most_buffer_bytes(), device.free_bytes() / 2});
  const int workgroups = std::max(static_cast<int>(room / kWorkgroupBytes), 1);
  const Allocation memory(device, workgroups * kWorkgroupBytes);
  const Region& all = memory.whole();
  Pipelines pipelines(device);
  VkPipeline kernel = pipelines.get("read_memory");
  Commands commands(device, Lane::steps);
  device.api().vkCmdFillBuffer(commands.begin(), all.buffer, 0, all.bytes, 0x9E3779B8);
  commands.submit();

  double best = 0;
  for (int round = 0; round < 3; ++round) {
    commands.begin();
    for (int reading = 0; reading < kReadings; ++reading) {
      pipelines.dispatch(commands, kernel, std::array{all.address, all.address}, {.x = workgroups, .each = 1});
      commands.barrier();
    }
    const Duration start = system_clock().elapsed();
    commands.submit();
    commands.wait();
    best = std::max(best, static_cast<double>(kReadings * all.bytes) / to_seconds(system_clock().elapsed() - start));
  }
  return best;
}

}  // namespace quire
