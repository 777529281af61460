#include "backend/vulkan/commands.h"

namespace quire::vulkan {
namespace {

/// A step that needs more keeps the host waiting until these have run.
constexpr std::size_t kStepBuffers = 64;

}  // namespace

Commands::Commands(Device& device, Lane lane)
    : device_(device),
      lane_(lane),
      pool_(device.create(device.api().vkCreateCommandPool, device.api().vkDestroyCommandPool,
                          VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                                  VK_COMMAND_POOL_CREATE_TRANSIENT_BIT, device.family(lane)})),
      buffers_(lane == Lane::steps ? kStepBuffers : 1) {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_.get(),
                                         VK_COMMAND_BUFFER_LEVEL_PRIMARY, static_cast<std::uint32_t>(buffers_.size())};
  device.require(device.api().vkAllocateCommandBuffers(device.handle(), &info, buffers_.data()));
}

VkCommandBuffer Commands::begin() {
  ++uses_;
  spent_ = 0;
  rewind();
  open_buffer();
  return buffer();
}

void Commands::spend(Work work) {
  if (unsubmitted_ > 0 && unsubmitted_ + work > device_.pace().budget()) {
    submit();
    if (++current_ == buffers_.size()) rewind();
    open_buffer();
  }
  unsubmitted_ += work;
  spent_ += work;
}

void Commands::rewind() {
  current_ = 0;
  wait();
  device_.require(device_.api().vkResetCommandPool(device_.handle(), pool_.get(), 0));
}

void Commands::open_buffer() {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                      VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  device_.require(device_.api().vkBeginCommandBuffer(buffer(), &info));
  unsubmitted_ = 0;
  barrier();
}

void Commands::barrier() const {
  const VkPipelineStageFlags stages =
      VK_PIPELINE_STAGE_TRANSFER_BIT | (lane_ == Lane::steps ? VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT : 0);
  const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  device_.api().vkCmdPipelineBarrier(buffer(), stages, stages, 0, 1, &all, 0, nullptr, 0, nullptr);
}

void Commands::submit() {
  const VkMemoryBarrier for_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                 VK_ACCESS_HOST_READ_BIT};
  device_.api().vkCmdPipelineBarrier(buffer(), VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                     &for_host, 0, nullptr, 0, nullptr);
  device_.require(device_.api().vkEndCommandBuffer(buffer()));
  value_ = device_.submit(lane_, buffer());
}

}  // namespace quire::vulkan
