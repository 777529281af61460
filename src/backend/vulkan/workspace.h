#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backend/capacity.h"
#include "backend/vulkan/paged_pool.h"

namespace quire::vulkan {

/// Memory that an operation needs only while it runs. All operations share each kind.
enum class Scratch {
  queries,
  pinned_queries,
  partials,
  gates,
  experts,
  expert_weights,
  visits,
  tiles,
  expert_reordered,
  expert_inner,
  expert_results,
};
inline constexpr int kScratchKinds = static_cast<int>(Scratch::expert_results) + 1;

/// The device's memory for a program's buffers, its scratch, and the keys and values of a tile's patches.
class Workspace {
 public:
  Workspace(Device& device, const Program& program, const Capacity& capacity);

  int most_rows(BufferId buffer) const;
  std::size_t most_buffer_floats() const { return device_.most_buffer_bytes() / sizeof(float); }

  /// Of a tile's patches, as a sequence with one layer. It has no groups without an encoder.
  const KvLayout& patch_layout() const { return patch_layout_; }

  // Before `allocate`.

  void reserve(Scratch kind, std::size_t floats);
  std::size_t bytes() const;
  void allocate(Staging& staging);

  // After it.

  const Region& region(BufferId buffer) const { return buffers_[buffer.value()]; }
  VkDeviceAddress address(Scratch kind) const { return scratch_[static_cast<int>(kind)].address; }
  std::size_t floats(Scratch kind) const { return scratch_[static_cast<int>(kind)].bytes / sizeof(float); }

  /// Its one page table starts at word 0, and has no ring.
  const PagedPool& patches() const { return *patches_; }

 private:
  Device& device_;
  const Program& program_;
  Capacity capacity_;
  KvLayout patch_layout_;
  PagedPool::Size patch_pool_;
  Arena arena_;
  std::vector<Region> buffers_;
  std::array<Region, kScratchKinds> scratch_;
  std::optional<PagedPool> patches_;
};

}  // namespace quire::vulkan
