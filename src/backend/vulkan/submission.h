#pragma once

#include <cstddef>
#include <ranges>
#include <span>

#include "backend/vulkan/commands.h"
#include "backend/vulkan/memory.h"

namespace quire::vulkan {

/// Commands on the steps' lane, with room for the arrays that they send to the device. It never grows.
class Submission {
 public:
  /// What an array takes of the room.
  template <typename Element>
  static constexpr std::size_t room_for(std::size_t count) {
    return round_up(count * sizeof(Element), kAlignment);
  }

  /// Takes `bytes` of the device's memory, and as many of the host's.
  Submission(Device& device, std::size_t bytes);

  /// Waits until its last use has retired, and empties the room.
  void begin();

  VkCommandBuffer buffer() const { return commands_.buffer(); }
  Commands& commands() { return commands_; }
  std::size_t free_bytes() const { return host_.whole().bytes - used_; }

  /// Gives the address that the array will have on the device.
  template <std::ranges::contiguous_range Array>
  VkDeviceAddress add(const Array& array) {
    return add_bytes(std::as_bytes(std::span(array)));
  }

  /// Records the copy of all that has been added since the last. A barrier must follow.
  void upload(Traffic kind = Traffic::step_upload);

  /// Records a copy to the host's memory.
  void read_back(const Region& from, const Region& to);

 private:
  static constexpr std::size_t kAlignment = 16;

  VkDeviceAddress add_bytes(std::span<const std::byte> bytes);
  void copy(const Region& from, const Region& to, Traffic kind);

  Device& device_;
  Commands commands_;
  Allocation host_;
  Allocation on_device_;
  std::size_t used_ = 0;
  std::size_t uploaded_ = 0;
};

}  // namespace quire::vulkan
