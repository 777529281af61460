#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backend/vulkan/workspace_plan.h"

namespace quire::vulkan {

/// The device's memory for a program's buffers, its scratch, and the keys and values of a tile's patches.
class Workspace {
 public:
  /// Kernels may use it once `staging` has finished.
  Workspace(Device& device, Staging& staging, const WorkspacePlan& plan);

  const Region& region(BufferId buffer) const { return buffers_[buffer.value()]; }
  VkDeviceAddress address(Scratch kind) const { return scratch_[static_cast<int>(kind)].address; }
  std::size_t floats(Scratch kind) const { return scratch_[static_cast<int>(kind)].bytes / sizeof(float); }

  /// Its one page table starts at word 0, and has no ring.
  const PagedPool& patches() const { return *patches_; }

 private:
  Arena arena_;
  std::vector<Region> buffers_;
  std::array<Region, kScratchKinds> scratch_;
  std::optional<PagedPool> patches_;
};

}  // namespace quire::vulkan
