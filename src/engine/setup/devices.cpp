#include "engine/setup/devices.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"

namespace quire {
namespace {

/// Loading the drivers takes a tenth of a second and tens of megabytes.
bool may_have_gpu() {
  std::error_code ignored;
  return std::ranges::any_of(std::array{"/dev/dri", "/dev/nvidiactl", "/dev/dxg"},
                             [&](const char* path) { return std::filesystem::exists(path, ignored); }) ||
         std::ranges::any_of(std::array{"VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

std::unique_ptr<Backend> make_backend(const DeviceChoice& choice, ThreadPool& threads) {
  if (choice.kind == DeviceChoice::Kind::vulkan) return make_vulkan_backend(threads, {.device = choice.number});
  const char* kernels = std::getenv("QUIRE_CPU_KERNELS");
  return make_cpu_backend(threads, kernels == nullptr ? "" : kernels);
}

std::vector<std::pair<int, VulkanDevice>> usable_gpus() {
  if (!may_have_gpu()) return {};
  std::vector<VulkanDevice> all;
  try {
    all = list_vulkan_devices();
  } catch (const Error&) {
    return {};
  }
  std::vector<std::pair<int, VulkanDevice>> usable;
  for (int number = 0; number < std::ssize(all); ++number) {
    if (all[number].kind != "software" && all[number].lacks.empty()) usable.emplace_back(number, all[number]);
  }
  return usable;
}

}  // namespace quire
