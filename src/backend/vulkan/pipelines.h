#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backend/vulkan/commands.h"

namespace quire::vulkan {

/// How many workgroups a dispatch has.
struct Grid {
  static constexpr int kLongestSide = 65535;  ///< The least that a device may allow, and all that most do.

  int x = 1;
  int y = 1;
  int z = 1;
  Work each = 1 << 14;  ///< Of one workgroup. The default allows for a kernel that touches an element or a head once.
  int first_y = 0;
};

/// The kernels, each built once for each set of its constants.
class Pipelines {
 public:
  /// A shader's specialization constants, by their ids.
  using Constants = std::vector<std::uint32_t>;

  static constexpr std::size_t kMostArgumentBytes = 128;

  explicit Pipelines(Device& device);

  VkPipeline get(const std::string& shader, const Constants& constants = {});

  /// An empty grid does nothing. One that is too much for a submission is cut into boxes, so no kernel may read
  /// gl_NumWorkGroups.
  template <typename Arguments>
  void dispatch(Commands& commands, VkPipeline pipeline, const Arguments& arguments, Grid grid) const {
    static_assert(sizeof arguments <= kMostArgumentBytes);
    dispatch_bytes(commands, pipeline, std::as_bytes(std::span(&arguments, 1)), grid);
  }

 private:
  void dispatch_bytes(Commands& commands, VkPipeline pipeline, std::span<const std::byte> arguments, Grid grid) const;

  Device& device_;
  Owned<VkPipelineLayout> layout_;
  std::map<std::pair<std::string, Constants>, Owned<VkPipeline>> pipelines_;
};

}  // namespace quire::vulkan
