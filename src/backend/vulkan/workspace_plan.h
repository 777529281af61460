#pragma once

#include <array>
#include <vector>

#include "backend/vulkan/paged_layer.h"
#include "backend/vulkan/paged_pool.h"

namespace quire::vulkan {

inline constexpr int kSegmentKeys = 128;

/// Memory that an operation needs only while it runs. All operations share each kind.
enum class Scratch {
  quantized,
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

/// The size of each part of a Workspace. It needs no device.
struct WorkspacePlan {
  /// Attention takes more than `most_buffer_bytes` only if one row needs that.
  static WorkspacePlan of(const Workload& workload, std::size_t most_buffer_bytes);

  /// The most that it takes of a device's memory.
  std::size_t bytes() const;

  std::vector<std::size_t> buffer_bytes;
  std::array<std::size_t, kScratchKinds> scratch_bytes{};
  PagedPool::Size patches;
  std::vector<AttentionShape> shapes;  ///< Each once.
};

}  // namespace quire::vulkan
