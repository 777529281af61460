#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/vulkan/device.h"

namespace quire::vulkan {

/// The SPIR-V that the build made of shaders/NAME.comp.
std::span<const std::uint32_t> shader_code(std::string_view name);

/// How many workgroups a dispatch has.
struct Grid {
  static constexpr int kLongestSide = 65535;  ///< The least that a device may allow, and all that most do.

  int x = 1;
  int y = 1;
  int z = 1;
};

/// The kernels, each built once for each set of its constants.
class Pipelines {
 public:
  /// A shader's specialization constants, by their ids.
  using Constants = std::vector<std::uint32_t>;

  static constexpr std::size_t kMostArgumentBytes = 128;

  explicit Pipelines(Device& device);

  VkPipeline get(const std::string& shader, const Constants& constants = {});

  /// An empty grid does nothing.
  template <typename Arguments>
  void dispatch(VkCommandBuffer commands, VkPipeline pipeline, const Arguments& arguments, Grid grid) const {
    static_assert(sizeof arguments <= kMostArgumentBytes);
    dispatch_bytes(commands, pipeline, std::as_bytes(std::span(&arguments, 1)), grid);
  }

 private:
  void dispatch_bytes(VkCommandBuffer commands, VkPipeline pipeline, std::span<const std::byte> arguments,
                      Grid grid) const;

  Device& device_;
  Owned<VkPipelineLayout> layout_;
  std::map<std::pair<std::string, Constants>, Owned<VkPipeline>> pipelines_;
};

}  // namespace quire::vulkan
