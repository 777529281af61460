#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "base/thread_pool.h"

namespace quire {

struct VulkanDevice {
  std::string name;
  std::string kind;  ///< discrete, integrated, virtual or software.
  std::size_t memory_bytes = 0;
  std::string lacks;  ///< What Quire needs of it and it does not have, or empty.
};

/// Numbered as `--device vulkan:N` has them. Throws Error(bad_setting) if there is no Vulkan, or no driver.
std::vector<VulkanDevice> list_vulkan_devices();

struct VulkanOptions {
  std::optional<int> device;  ///< By default the best that can be used.
  std::size_t most_buffer_bytes = std::size_t{1} << 30;
  std::chrono::milliseconds longest_wait = std::chrono::minutes(2);  ///< After it, the device counts as lost.

  /// If set, the validation layer runs with its checks of synchronization, and this gets each finding, on any thread.
  std::function<void(std::string_view)> on_finding;
};

/// The threads pack the weights, and must outlive the backend. Throws Error(bad_setting), naming the way out.
std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, const VulkanOptions& options = {});

/// The bytes a second that a kernel which does nothing else reads from the device's memory.
double measure_vulkan_bandwidth(const VulkanOptions& options);

}  // namespace quire
