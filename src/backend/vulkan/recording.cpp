#include "backend/vulkan/recording.h"

namespace quire::vulkan {

Stopwatch::Stopwatch(Device& device, int most_stretches) : device_(device), ticks_(std::size_t{2} * most_stretches) {
  counters_.reserve(most_stretches);
  running_.reserve(most_stretches);
  if (device.timestamp_bits() == 0) return;
  pool_ = device.create(device.api().vkCreateQueryPool, device.api().vkDestroyQueryPool,
                        VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                              VK_QUERY_TYPE_TIMESTAMP, static_cast<std::uint32_t>(ticks_.size())});
}

void Stopwatch::reset(const Commands& commands) {
  commands_ = &commands;
  counters_.clear();
  if (pool_) device_.api().vkCmdResetQueryPool(commands.buffer(), pool_.get(), 0, ticks_.size());
}

void Stopwatch::start(Duration StepTiming::* counter) {
  mark(2 * running_.emplace_back(counters_.size()));
  counters_.push_back(counter);
}

void Stopwatch::stop() {
  mark(2 * running_.back() + 1);
  running_.pop_back();
}

void Stopwatch::mark(std::size_t query) {
  if (!pool_) return;
  device_.api().vkCmdWriteTimestamp(commands_->buffer(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool_.get(), query);
}

StepTiming Stopwatch::read() {
  StepTiming timing;
  if (!pool_ || device_.api().vkGetQueryPoolResults(device_.handle(), pool_.get(), 0, 2 * counters_.size(),
                                                    ticks_.size() * sizeof ticks_[0], ticks_.data(), sizeof ticks_[0],
                                                    VK_QUERY_RESULT_64_BIT) != VK_SUCCESS) {
    return timing;
  }
  const std::uint64_t valid = ~std::uint64_t{0} >> (64 - device_.timestamp_bits());
  for (std::size_t stretch = 0; stretch < counters_.size(); ++stretch) {
    const auto ticks = static_cast<double>((ticks_[2 * stretch + 1] - ticks_[2 * stretch]) & valid);
    timing.*counters_[stretch] +=
        Duration(static_cast<std::int64_t>(ticks * device_.physical().properties.limits.timestampPeriod));
  }
  return timing;
}

Rows Recording::all_rows(BufferId id) const {
  const bool is_pixels = program.encoder && program.encoder->pixels == id;
  return Rows::padded(is_pixels ? tables.pixels : workspace.region(id).address, program.buffers[id.value()].width);
}

Rows Recording::rows(BufferId id) const {
  Rows own = all_rows(id);
  own.data += sizeof(float) * own.stride * step_rows(program, program.buffers[id.value()], batch).first;
  return own;
}

}  // namespace quire::vulkan
