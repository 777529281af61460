#include "backend/vulkan/instance.h"

#include <algorithm>
#include <array>

#include <dlfcn.h>

#include "base/error.h"

namespace quire::vulkan {
namespace {

constexpr std::string_view kWayOut = "install libvulkan1 and your GPU's Vulkan driver, or use --device cpu";

/// The best first.
constexpr auto kKinds = std::to_array<std::pair<VkPhysicalDeviceType, const char*>>({
    {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "discrete"},
    {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "integrated"},
    {VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, "virtual"},
    {VK_PHYSICAL_DEVICE_TYPE_CPU, "software"},
});

std::size_t rank_of(VkPhysicalDeviceType type) {
  return std::ranges::find_if(kKinds.begin(), kKinds.end() - 1, [&](auto& kind) { return kind.first == type; }) -
         kKinds.begin();
}

/// The library is never closed: drivers leave threads and handlers behind.
PFN_vkGetInstanceProcAddr open_loader() {
  void* library = ::dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, "vkGetInstanceProcAddr");
  if (entry == nullptr) fail(ErrorKind::bad_setting, "libvulkan.so.1 cannot be loaded; {}", kWayOut);
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
}

VkBool32 pass_on_finding(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/, VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                         const VkDebugUtilsMessengerCallbackDataEXT* finding, void* listener) {
  (*static_cast<std::function<void(std::string_view)>*>(listener))(finding->pMessage);
  return VK_FALSE;
}

}  // namespace

std::string describe_result(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return "there is no driver";
    case VK_ERROR_LAYER_NOT_PRESENT:
      return "the validation layer is not installed";
    default:
      return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

void Features::for_each_needed(const std::function<void(const char*, VkBool32&)>& visit) {
  visit("shaderInt64", all.features.shaderInt64);
  visit("storageBuffer16BitAccess", of_1_1.storageBuffer16BitAccess);
  visit("storageBuffer8BitAccess", of_1_2.storageBuffer8BitAccess);
  visit("scalarBlockLayout", of_1_2.scalarBlockLayout);
  visit("timelineSemaphore", of_1_2.timelineSemaphore);
  visit("bufferDeviceAddress", of_1_2.bufferDeviceAddress);
  visit("shaderIntegerDotProduct", of_1_3.shaderIntegerDotProduct);
  visit("subgroupSizeControl", of_1_3.subgroupSizeControl);
  visit("computeFullSubgroups", of_1_3.computeFullSubgroups);
}

Instance::Instance(std::function<void(std::string_view)> on_finding) : on_finding_(std::move(on_finding)) {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "quire", .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};

  constexpr std::array kLayers{"VK_LAYER_KHRONOS_validation"};
  constexpr std::array kExtensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  constexpr std::array kChecks{VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT};
  const VkValidationFeaturesEXT checks{VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, kChecks.size(),
                                       kChecks.data()};
  if (on_finding_) {
    info = {info.sType,         &checks,           0, &application, kLayers.size(), kLayers.data(),
            kExtensions.size(), kExtensions.data()};
  }
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  if (const VkResult result = create(&info, nullptr, &instance_); result != VK_SUCCESS) {
    fail(ErrorKind::bad_setting, "Vulkan cannot start: {}; {}", describe_result(result), kWayOut);
  }
#define QUIRE_FIND(name) api_.name = reinterpret_cast<PFN_##name>(find(instance_, #name));
  QUIRE_VULKAN_FUNCTIONS(QUIRE_FIND)
#undef QUIRE_FIND

  if (!on_finding_) return;
  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity =
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = pass_on_finding,
      .pUserData = &on_finding_};
  check(api_.vkCreateDebugUtilsMessengerEXT(instance_, &messenger, nullptr, &messenger_) == VK_SUCCESS,
        "the validation layer takes a listener");
}

Instance::~Instance() {
  if (messenger_ != nullptr) api_.vkDestroyDebugUtilsMessengerEXT(instance_, messenger_, nullptr);
  api_.vkDestroyInstance(instance_, nullptr);
}

std::vector<PhysicalDevice> Instance::devices() const {
  std::array<VkPhysicalDevice, 64> handles{};
  std::uint32_t count = handles.size();
  if (api_.vkEnumeratePhysicalDevices(instance_, &count, handles.data()) < VK_SUCCESS || count == 0) {
    fail(ErrorKind::bad_setting, "Vulkan finds no device; {}", kWayOut);
  }
  std::vector<PhysicalDevice> all(count);
  for (int number = 0; number < std::ssize(all); ++number) {
    all[number] = inspect(handles[number]);
    all[number].number = number;
  }
  return all;
}

PhysicalDevice Instance::inspect(VkPhysicalDevice handle) const {
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  api_.vkGetPhysicalDeviceProperties2(handle, &properties);
  api_.vkGetPhysicalDeviceMemoryProperties2(handle, &memory);
  PhysicalDevice device{{properties.properties.deviceName, kKinds[rank_of(properties.properties.deviceType)].second},
                        handle,
                        properties.properties,
                        memory.memoryProperties};
  for (std::uint32_t heap = 0; heap < device.memory.memoryHeapCount; ++heap) {
    const auto [size, flags] = device.memory.memoryHeaps[heap];
    if ((flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0 || size <= device.memory_bytes) continue;
    device.heap = heap;
    device.memory_bytes = size;
  }
  if (device.properties.apiVersion < VK_API_VERSION_1_3) {
    device.lacks = "Vulkan 1.3";
    return device;
  }

  VkPhysicalDeviceVulkan11Properties of_1_1{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  properties.pNext = &of_1_1;
  api_.vkGetPhysicalDeviceProperties2(handle, &properties);
  device.most_allocation_bytes = of_1_1.maxMemoryAllocationSize;
  const auto need = [&](const char* name, bool has) {
    if (!has) device.lacks += fmt::format("{}{}", device.lacks.empty() ? "" : ", ", name);
  };
  Features features;
  api_.vkGetPhysicalDeviceFeatures2(handle, &features.all);
  features.for_each_needed(need);
  const VkPhysicalDeviceLimits& limits = device.properties.limits;
  need("quad operations", (of_1_1.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_QUAD_BIT) != 0);
  need("workgroups of 256", std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >= 256);
  need("32 KiB of shared memory", limits.maxComputeSharedMemorySize >= kSharedBytes);

  std::uint32_t count = 0;
  api_.vkEnumerateDeviceExtensionProperties(handle, nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> extensions(count);
  api_.vkEnumerateDeviceExtensionProperties(handle, nullptr, &count, extensions.data());
  device.tells_budget = std::ranges::any_of(extensions, [](const VkExtensionProperties& extension) {
    return std::string_view(extension.extensionName) == VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
  });
  return device;
}

PhysicalDevice Instance::choose(std::optional<int> number) const {
  const std::vector<PhysicalDevice> all = devices();
  if (number >= std::ssize(all)) {
    fail(ErrorKind::bad_setting, "--device vulkan:{} is not there: the last is vulkan:{}; see --list-devices", *number,
         all.size() - 1);
  }
  const PhysicalDevice& chosen = number ? all[*number] : *std::ranges::min_element(all, {}, [](const auto& device) {
    return std::tuple(!device.lacks.empty(), rank_of(device.properties.deviceType), ~device.memory_bytes);
  });
  if (!chosen.lacks.empty()) {
    fail(ErrorKind::bad_setting, "{} lacks {}; update its driver, see --list-devices, or use --device cpu", chosen.name,
         chosen.lacks);
  }
  return chosen;
}

}  // namespace quire::vulkan

namespace quire {

std::vector<VulkanDevice> list_vulkan_devices() {
  const std::vector<vulkan::PhysicalDevice> devices = vulkan::Instance().devices();
  return {devices.begin(), devices.end()};
}

VulkanDevice choose_vulkan_device(std::optional<int> number) {
  const vulkan::PhysicalDevice chosen = vulkan::Instance().choose(number);
  return static_cast<const VulkanDevice&>(chosen);
}

}  // namespace quire
