// Stands in front of Vulkan's loader, under its name. It passes every device off as a discrete GPU, and loses it once
// the file that QUIRE_TEST_LOSS names exists.

#include <cstdlib>
#include <string_view>

#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

namespace {

PFN_vkQueueSubmit real_submit = nullptr;
PFN_vkGetPhysicalDeviceProperties2 real_properties = nullptr;

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  const char* file = std::getenv("QUIRE_TEST_LOSS");
  return file != nullptr && ::access(file, F_OK) == 0 ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, work, fence);
}

void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  real_properties(device, properties);
  properties->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

template <typename Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction found, Function& real, Function own) {
  real = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(own);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is Vulkan's.
extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      ::dlsym(::dlopen(QUIRE_REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction found = find(instance, name);
  if (std::string_view(name) == "vkQueueSubmit") return replace(found, real_submit, submit);
  if (std::string_view(name) == "vkGetPhysicalDeviceProperties2") return replace(found, real_properties, describe);
  return found;
}
