#pragma once

#include <cstddef>

#include "backend/vulkan/staging.h"

namespace quire::vulkan {

/// Blocks, and the array of words through which kernels find them. A word holds anything until it is written.
class PagedPool {
 public:
  struct Size {
    std::size_t blocks = 0;
    std::size_t block_bytes = 0;
    std::size_t words = 0;

    std::size_t bytes() const { return blocks * block_bytes + words * sizeof(std::int32_t); }
  };

  /// Kernels may use it once `staging` has finished.
  PagedPool(Device& device, Staging& staging, const Size& size);

  Region block(BlockId id) const { return blocks_.block(id); }
  const Region& words() const { return words_.whole(); }

  /// Of a Pool, as pool.glsl has it.
  VkDeviceAddress address() const { return descriptor_.whole().address; }

 private:
  BlockPool blocks_;
  Allocation words_;
  Allocation descriptor_;
};

}  // namespace quire::vulkan
