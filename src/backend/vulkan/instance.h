#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <vulkan/vulkan_core.h>

#include "backend/vulkan/vulkan_backend.h"

// clang-format off
#define QUIRE_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindPipeline) \
  X(vkCmdCopyBuffer) X(vkCmdDispatchBase) X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) X(vkCmdPushConstants) \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) \
  X(vkCreateDebugUtilsMessengerEXT) X(vkCreateDevice) X(vkCreatePipelineLayout) X(vkCreateQueryPool) \
  X(vkCreateSemaphore) X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) \
  X(vkDestroyDebugUtilsMessengerEXT) X(vkDestroyDevice) X(vkDestroyInstance) X(vkDestroyPipeline) \
  X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) X(vkDestroySemaphore) X(vkDestroyShaderModule) \
  X(vkEndCommandBuffer) X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeMemory) \
  X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetPhysicalDeviceFeatures2) \
  X(vkGetPhysicalDeviceMemoryProperties2) X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetQueryPoolResults) X(vkMapMemory) X(vkQueueSubmit) \
  X(vkResetCommandPool) X(vkWaitSemaphores)
// clang-format on

namespace quire::vulkan {

/// The shared memory that a kernel may use.
inline constexpr int kSharedBytes = 32 << 10;

/// Vulkan's functions, which are found at run time.
struct Api {
#define QUIRE_DECLARE(name) PFN_##name name = nullptr;
  QUIRE_VULKAN_FUNCTIONS(QUIRE_DECLARE)
#undef QUIRE_DECLARE
};

std::string describe_result(VkResult result);

/// A device's optional features, as one chain.
struct Features {
  Features() = default;
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  /// Calls `visit(name, flag)` for each that Quire needs.
  void for_each_needed(const std::function<void(const char*, VkBool32&)>& visit);

  VkPhysicalDeviceVulkan13Features of_1_3{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features of_1_2{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &of_1_3};
  VkPhysicalDeviceVulkan11Features of_1_1{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &of_1_2};
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &of_1_1};
};

struct PhysicalDevice : VulkanDevice {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t heap = 0;  ///< Its largest own.
  std::size_t most_allocation_bytes = 0;
  bool tells_budget = false;
};

/// The loader, and the devices that it knows.
class Instance {
 public:
  /// Throws Error(bad_setting). `on_finding` is as in VulkanOptions.
  explicit Instance(std::function<void(std::string_view)> on_finding = {});
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  const Api& api() const { return api_; }
  std::vector<PhysicalDevice> devices() const;

  /// Throws Error(bad_setting) if that one, or without a number every one, cannot be used.
  PhysicalDevice choose(std::optional<int> number) const;

 private:
  PhysicalDevice inspect(VkPhysicalDevice handle) const;

  std::function<void(std::string_view)> on_finding_;
  Api api_;
  VkInstance instance_ = nullptr;
  VkDebugUtilsMessengerEXT messenger_ = nullptr;
};

}  // namespace quire::vulkan
