// Stands in front of Vulkan's loader, under its name. It passes every device off as a discrete GPU, and loses it once
// the file that QUIRE_TEST_LOSS names exists. QUIRE_TEST_MISCOMPILE is two opcodes of SPIR-V: it compiles the first as
// the second. With QUIRE_TEST_NO_BASE, every dispatch starts at its first row of workgroups.

#include <cstdlib>
#include <sstream>
#include <string_view>
#include <vector>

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

VkResult compile(VkDevice device, const VkShaderModuleCreateInfo* info, const VkAllocationCallbacks* allocator,
                 VkShaderModule* module) {
  constexpr std::size_t kHeaderWords = 5;
  std::uint32_t right = 0;
  std::uint32_t wrong = 0;
  if (const char* opcodes = std::getenv("QUIRE_TEST_MISCOMPILE")) std::istringstream(opcodes) >> right >> wrong;
  const std::size_t words = info->codeSize / sizeof(std::uint32_t);
  std::vector<std::uint32_t> code(info->pCode, info->pCode + words);
  for (std::size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
    if ((code[at] & 0xFFFF) == right) code[at] += wrong - right;
  }
  VkShaderModuleCreateInfo changed = *info;
  changed.pCode = code.data();
  return real<PFN_vkCreateShaderModule>()(device, &changed, allocator, module);
}

void dispatch(VkCommandBuffer commands, std::uint32_t first_x, std::uint32_t first_y, std::uint32_t first_z,
              std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  if (std::getenv("QUIRE_TEST_NO_BASE") != nullptr) first_y = 0;
  real<PFN_vkCmdDispatchBase>()(commands, first_x, first_y, first_z, x, y, z);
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
  if (std::string_view(name) == "vkCreateShaderModule") return replace(found, compile);
  if (std::string_view(name) == "vkCmdDispatchBase") return replace(found, dispatch);
  if (std::string_view(name) == "vkGetPhysicalDeviceProperties2") return replace(found, describe);
  return found;
}
