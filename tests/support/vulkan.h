#pragma once

#include <algorithm>
#include <cstdlib>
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

/// For VulkanOptions::on_finding. The GPU bundle has no validation layer, and sets QUIRE_NO_VALIDATION.
inline std::function<void(std::string_view)> if_validating(std::function<void(std::string_view)> on_finding) {
  return std::getenv("QUIRE_NO_VALIDATION") == nullptr ? std::move(on_finding) : nullptr;
}

}  // namespace quire::testing
