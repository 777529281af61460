// Stands in front of Vulkan's loader, under its name. It passes every device off as a discrete GPU, and loses it once
// the file that QUIRE_TEST_LOSS names exists.

#include <cstdlib>
#include <string_view>

#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

namespace {

template <typename Function>
Function& real() {
  static Function function = nullptr;
  return function;
}

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  const char* file = std::getenv("QUIRE_TEST_LOSS");
  if (file != nullptr && ::access(file, F_OK) == 0) return VK_ERROR_DEVICE_LOST;
  return real<PFN_vkQueueSubmit>()(queue, count, work, fence);
}

void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  real<PFN_vkGetPhysicalDeviceProperties2>()(device, properties);
  properties->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

template <typename Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction found, Function own) {
  real<Function>() = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(own);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is Vulkan's.
extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                   const char* name) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      ::dlsym(::dlopen(QUIRE_REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction found = find(instance, name);
  if (std::string_view(name) == "vkQueueSubmit") return replace(found, submit);
  if (std::string_view(name) == "vkGetPhysicalDeviceProperties2") return replace(found, describe);
  return found;
}
