#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "backend/vulkan/device.h"

namespace quire::vulkan {

/// Some of a buffer.
struct Region {
  VkBuffer buffer = nullptr;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  VkDeviceAddress address = 0;

  Region part(std::size_t first, std::size_t count) const { return {buffer, offset + first, count, address + first}; }
};

/// A buffer with memory of its own, which both lanes may use.
class Allocation {
 public:
  enum class Side { device, host };

  /// Throws Error(bad_setting) if there is no room.
  Allocation(Device& device, std::size_t bytes, Side side = Side::device);

  const Region& whole() const { return whole_; }

  /// On the host's side.
  char* mapped() const { return mapped_; }

 private:
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  Region whole_;
  char* mapped_ = nullptr;
};

/// Many regions in few allocations, since a device allows few. They last as long as it does.
class Arena {
 public:
  /// An arena takes no more of the device's memory than this, and the `room_for` each of its regions.
  static constexpr std::size_t kLeastSpareBytes = 16 << 10;
  static constexpr std::size_t room_for(std::size_t bytes) { return aligned(bytes) + aligned(bytes) / kSpareShare; }

  explicit Arena(Device& device) : device_(device) {}

  Region allocate(std::size_t bytes);
  std::size_t bytes() const { return total_; }

 private:
  static constexpr std::size_t kSpareShare = 64;

  static constexpr std::size_t aligned(std::size_t bytes) {
    return round_up<std::size_t>(std::max<std::size_t>(bytes, 1), 128);
  }

  struct Chunk {
    Allocation allocation;
    std::size_t used = 0;
  };

  Device& device_;
  std::vector<Chunk> chunks_;
  std::size_t total_ = 0;      ///< Of the regions,
  std::size_t allocated_ = 0;  ///< and of the chunks.
};

/// Equal blocks, in as many buffers as the device's limits call for.
class BlockPool {
 public:
  BlockPool(Device& device, std::size_t blocks, std::size_t block_bytes);

  Region block(BlockId id) const {
    const auto number = static_cast<std::size_t>(id.value());
    return buffers_[number / per_buffer_].whole().part(number % per_buffer_ * block_bytes_, block_bytes_);
  }

  std::size_t per_buffer() const { return per_buffer_; }
  std::span<const Allocation> buffers() const { return buffers_; }

 private:
  std::size_t block_bytes_;
  std::size_t per_buffer_;
  std::vector<Allocation> buffers_;
};

void record_copy(const Device& device, VkCommandBuffer commands, const Region& from, const Region& to);

}  // namespace quire::vulkan
