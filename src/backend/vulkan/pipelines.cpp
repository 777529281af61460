#include "backend/vulkan/pipelines.h"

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
  const std::span<const std::uint32_t> code = shader_code(shader);
  const Owned<VkShaderModule> module =
      device_.create(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                     VkShaderModuleCreateInfo{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                              code.size_bytes(), code.data()});
  std::vector<VkSpecializationMapEntry> entries(constants.size());
  for (std::uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, id * 4, 4};
  const VkSpecializationInfo values{static_cast<std::uint32_t>(entries.size()), entries.data(), entries.size() * 4,
                                    constants.data()};
  // Only this one works with subgroups. It takes any size, so the driver may choose the best.
  const VkPipelineShaderStageCreateFlags subgroups =
      shader != "product_few" ? 0
                              : VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT |
                                    VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, subgroups, VK_SHADER_STAGE_COMPUTE_BIT,
                module.get(), "main", &values},
      .layout = layout_.get()};
  VkPipeline pipeline = nullptr;
  device_.require(api.vkCreateComputePipelines(device_.handle(), nullptr, 1, &info, nullptr, &pipeline));
  kept = device_.own(pipeline, api.vkDestroyPipeline);
  return pipeline;
}

void Pipelines::dispatch_bytes(VkCommandBuffer commands, VkPipeline pipeline, std::span<const std::byte> arguments,
                               Grid grid) const {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  const Api& api = device_.api();
  api.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  api.vkCmdPushConstants(commands, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0, arguments.size(), arguments.data());
  api.vkCmdDispatch(commands, grid.x, grid.y, grid.z);
}

}  // namespace quire::vulkan
