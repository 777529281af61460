#pragma once

#include <algorithm>
#include <string>

#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace quire::testing {

/// Empty if there is a device that Quire can use.
inline std::string why_no_vulkan() {
  try {
    const std::vector<VulkanDevice> devices = list_vulkan_devices();
    if (std::ranges::any_of(devices, [](const VulkanDevice& device) { return device.lacks.empty(); })) return "";
    return devices.front().name + " lacks " + devices.front().lacks;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace quire::testing
