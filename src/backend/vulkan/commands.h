#pragma once

#include <cstdint>
#include <vector>

#include "backend/vulkan/device.h"

namespace quire::vulkan {

/// Commands that are recorded afresh for each use. Long work goes to the device in several submissions, each within the
/// device's Pace. One thread uses it at a time.
class Commands {
 public:
  Commands(Device& device, Lane lane);

  /// Waits until its last use has retired.
  VkCommandBuffer begin();

  /// It changes with `spend`.
  VkCommandBuffer buffer() const { return buffers_[current_]; }

  /// Before work is recorded. Submits what came before it, if one submission should not hold both.
  void spend(Work work);

  /// Since `begin`.
  Work spent() const { return spent_; }

  bool is_first_use() const { return uses_ == 1; }

  /// Orders all its earlier work, and that of the lane's earlier submissions, before all later.
  void barrier() const;

  void submit();
  void wait() const { device_.wait(lane_, value_); }

 private:
  /// Waits until all its buffers have retired, and takes the first.
  void rewind();
  void open_buffer();

  Device& device_;
  Lane lane_;
  Owned<VkCommandPool> pool_;
  std::vector<VkCommandBuffer> buffers_;
  std::size_t current_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t value_ = 0;
  Work spent_ = 0;
  Work unsubmitted_ = 0;
};

}  // namespace quire::vulkan
