#include "backend/vulkan/pipelines.h"

#include <algorithm>

#include "backend/vulkan/shader_code.h"

namespace quire::vulkan {

Pipelines::Pipelines(Device& device) : device_(device) {
  const VkPushConstantRange arguments{VK_SHADER_STAGE_COMPUTE_BIT, 0, kMostArgumentBytes};
  layout_ = device.create(device.api().vkCreatePipelineLayout, device.api().vkDestroyPipelineLayout,
                          VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                     .pushConstantRangeCount = 1,
                                                     .pPushConstantRanges = &arguments});
}

VkPipeline Pipelines::get(const std::string& shader, const Constants& constants) {
  Owned<VkPipeline>& kept = pipelines_[{shader, constants}];
  if (kept) return kept.get();

  const Api& api = device_.api();
  const SpirV code = shader_code(shader);
  const Owned<VkShaderModule> module =
      device_.create(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                     VkShaderModuleCreateInfo{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                              std::span(code).size_bytes(), code.data()});
  std::vector<VkSpecializationMapEntry> entries(constants.size());
  for (std::uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, id * 4, 4};
  const VkSpecializationInfo values{static_cast<std::uint32_t>(entries.size()), entries.data(), entries.size() * 4,
                                    constants.data()};
  // Only this one works with subgroups. It takes any size, so the driver may choose the best.
  const VkPipelineShaderStageCreateFlags subgroups =
      shader != "float_product_few" ? 0
                                    : VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT |
                                          VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, subgroups, VK_SHADER_STAGE_COMPUTE_BIT,
                module.get(), "main", &values},
      .layout = layout_.get()};
  VkPipeline pipeline = nullptr;
  device_.require(api.vkCreateComputePipelines(device_.handle(), nullptr, 1, &info, nullptr, &pipeline));
  kept = device_.own(pipeline, api.vkDestroyPipeline);
  return pipeline;
}

void Pipelines::dispatch_bytes(Commands& commands, VkPipeline pipeline, std::span<const std::byte> arguments,
                               Grid grid) const {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  const Api& api = device_.api();
  const Work fitting = device_.pace().budget() / grid.each;
  // Few programs dispatch from a base, so a driver may get that wrong. The self-check's steps are too short to need a
  // cut, so a backend's first steps are cut anyway.
  const int least_parts = commands.is_first_use() ? 2 : 1;
  const auto side = [&](Work most, int whole) {
    return static_cast<int>(std::clamp<Work>(most, 1, divide_up(whole, least_parts)));
  };
  const Grid box{side(fitting, grid.x), side(fitting / grid.x, grid.y), side(fitting / grid.x / grid.y, grid.z)};
  for (int z = 0; z < grid.z; z += box.z) {
    for (int y = 0; y < grid.y; y += box.y) {
      for (int x = 0; x < grid.x; x += box.x) {
        const Grid part{std::min(box.x, grid.x - x), std::min(box.y, grid.y - y), std::min(box.z, grid.z - z)};
        commands.spend(grid.each * part.x * part.y * part.z);
        VkCommandBuffer buffer = commands.buffer();
        api.vkCmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
        api.vkCmdPushConstants(buffer, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, arguments.size(),
                               arguments.data());
        api.vkCmdDispatchBase(buffer, x, grid.first_y + y, z, part.x, part.y, part.z);
      }
    }
  }
}

}  // namespace quire::vulkan
