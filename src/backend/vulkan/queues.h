#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include <vulkan/vulkan_core.h>

namespace quire::vulkan {

/// Steps take the first queue of their family.
struct Queues {
  std::uint32_t step_family = 0;
  std::uint32_t copy_family = 0;
  std::uint32_t copy_queue = 0;  ///< Its number in its family.

  bool operator==(const Queues&) const = default;
};

/// Gives nothing if no family can compute.
inline std::optional<Queues> choose_queues(std::span<const VkQueueFamilyProperties> families) {
  const auto first_with = [&](VkQueueFlags wanted, VkQueueFlags unwanted) {
    const auto fits = [&](const auto& family) { return (family.queueFlags & (wanted | unwanted)) == wanted; };
    return static_cast<std::uint32_t>(std::ranges::find_if(families, fits) - families.begin());
  };
  // Long work on a queue that also draws would hold up the desktop.
  std::uint32_t computing = first_with(VK_QUEUE_COMPUTE_BIT, VK_QUEUE_GRAPHICS_BIT);
  if (computing == families.size()) computing = first_with(VK_QUEUE_COMPUTE_BIT, 0);
  if (computing == families.size()) return std::nullopt;

  // A family that does nothing but copy has engines of its own.
  const std::uint32_t copying = first_with(VK_QUEUE_TRANSFER_BIT, VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT);
  if (copying < families.size()) return Queues{computing, copying, 0};
  return Queues{computing, computing, families[computing].queueCount > 1 ? 1U : 0U};
}

}  // namespace quire::vulkan
