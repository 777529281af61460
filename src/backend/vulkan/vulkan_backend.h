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
#include "backend/packing.h"
#include "base/thread_pool.h"

namespace quire {

namespace vulkan {
struct Context;
}

struct VulkanDevice {
  std::string name;
  std::string kind;  ///< discrete, integrated, virtual or software.
  std::size_t memory_bytes = 0;
  std::string lacks;  ///< What Quire needs of it and it does not have, or empty.
  int number = 0;     ///< As `--device vulkan:N` has it.
};

/// Throws Error(bad_setting) if there is no Vulkan, or no driver.
std::vector<VulkanDevice> list_vulkan_devices();

/// That one, or without a number the best. Throws Error(bad_setting) if it cannot be used.
VulkanDevice choose_vulkan_device(std::optional<int> number);

struct VulkanOptions {
  std::optional<int> device;  ///< By default the best that can be used.
  std::size_t most_buffer_bytes = std::size_t{1} << 30;
  std::chrono::milliseconds longest_wait = std::chrono::minutes(2);  ///< After it, the device counts as lost.

  /// What one submission should take. It is far below any driver's limit, since the work is only estimated.
  Duration submission_time = std::chrono::milliseconds(50);

  /// If set, the validation layer runs with its checks of synchronization, and this gets each finding, on any thread.
  std::function<void(std::string_view)> on_finding;
};

/// An open GPU, with the kernels that have been built for it. Throws Error(bad_setting), naming the way out.
std::shared_ptr<vulkan::Context> open_vulkan(const VulkanOptions& options = {});

/// A context serves one backend at a time. The threads pack the weights, and must outlive the backend.
std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, std::shared_ptr<vulkan::Context> context);
std::unique_ptr<Backend> make_vulkan_backend(ThreadPool& threads, const VulkanOptions& options = {});

/// The most of a GPU's memory that a backend takes for a matrix, for a vector, and for all else but the pool's blocks.
/// They need no GPU, and read no weights.
std::size_t vulkan_matrix_bytes(const PackedMatrix& shape, bool has_bias);
std::size_t vulkan_vector_bytes(std::size_t floats);
std::size_t vulkan_step_bytes(const Program& program, const KvLayout& layout, const Capacity& capacity);

/// The bytes a second that a kernel which does nothing else reads from the device's memory. It takes one buffer.
double measure_vulkan_bandwidth(const VulkanOptions& options);

}  // namespace quire
