#include "backend/vulkan/device.h"

#include <algorithm>
#include <vector>

#include "backend/vulkan/queues.h"
#include "base/error.h"
#include "base/system.h"

namespace quire::vulkan {
namespace {

/// About a fifth of the peak of the weakest GPU of this kind that has Vulkan 1.3.
double slowest_rate(const PhysicalDevice& device) {
  return device.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 1e11 : 1e10;
}

}  // namespace

Device::Device(const VulkanOptions& options)
    : instance_(std::make_unique<Instance>(options.on_finding)),
      physical_(instance_->choose(options.device)),
      most_buffer_bytes_(std::min(options.most_buffer_bytes, physical_.most_allocation_bytes)),
      watchdog_(physical_.name, options.longest_wait),
      pace_(options.submission_time, slowest_rate(physical_)) {
  open(choose_families());
  const VkSemaphoreTypeCreateInfo timeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                           VK_SEMAPHORE_TYPE_TIMELINE};
  for (Timeline& lane : lanes_) {
    lane.semaphore = create(api().vkCreateSemaphore, api().vkDestroySemaphore,
                            VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline});
  }
}

Device::~Device() {
  for (Timeline& lane : lanes_) lane.semaphore.reset();
  if (watchdog_.is_lost()) {
    std::ignore = instance_.release();
  } else {
    api().vkDestroyDevice(device_, nullptr);
  }
}

std::uint32_t Device::choose_families() {
  std::array<VkQueueFamilyProperties, 32> listed{};
  std::uint32_t count = listed.size();
  api().vkGetPhysicalDeviceQueueFamilyProperties(physical_.handle, &count, listed.data());
  const std::optional<Queues> queues = choose_queues(std::span(listed).first(count));
  if (!queues) fail(ErrorKind::bad_setting, "{} has no queue for compute; use --device cpu", physical_.name);
  timestamp_bits_ = listed[queues->step_family].timestampValidBits;
  of(Lane::steps).family = queues->step_family;
  of(Lane::copies).family = queues->copy_family;
  return queues->copy_queue;
}

void Device::open(std::uint32_t copy_queue) {
  constexpr std::array kPriorities{1.0F, 1.0F};
  std::vector<VkDeviceQueueCreateInfo> queues{{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0,
                                               family(Lane::steps), 1 + copy_queue, kPriorities.data()}};
  if (family(Lane::copies) != family(Lane::steps)) {
    queues.push_back({queues.front().sType, nullptr, 0, family(Lane::copies), 1, kPriorities.data()});
  }
  Features features;
  features.for_each_needed([](const char* /*name*/, VkBool32& flag) { flag = VK_TRUE; });
  const char* budget = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.all,
                                .queueCreateInfoCount = static_cast<std::uint32_t>(queues.size()),
                                .pQueueCreateInfos = queues.data(),
                                .enabledExtensionCount = physical_.tells_budget ? 1U : 0U,
                                .ppEnabledExtensionNames = &budget};
  if (const VkResult result = api().vkCreateDevice(physical_.handle, &info, nullptr, &device_); result != VK_SUCCESS) {
    fail(ErrorKind::bad_setting, "{} cannot be opened: {}; use --device cpu", physical_.name, describe_result(result));
  }
  api().vkGetDeviceQueue(device_, family(Lane::steps), 0, &of(Lane::steps).queue);
  api().vkGetDeviceQueue(device_, family(Lane::copies), copy_queue, &of(Lane::copies).queue);
}

std::size_t Device::free_bytes() const {
  // A driver that gives no budget still needs room for itself and for other programs.
  std::size_t budget = physical_.memory_bytes - physical_.memory_bytes / 10;
  std::size_t used = usage().bytes;
  if (physical_.tells_budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT told{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &told};
    api().vkGetPhysicalDeviceMemoryProperties2(physical_.handle, &memory);
    budget = told.heapBudget[physical_.heap];
    used = told.heapUsage[physical_.heap];
  }
  const std::size_t left = budget - std::min(budget, used);
  const bool shares_memory = physical_.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  return shares_memory ? std::min(left, available_memory()) : left;
}

void Device::require(VkResult result) {
  if (result != VK_SUCCESS) watchdog_.lose(describe_result(result));
  watchdog_.require_alive();
}

std::uint64_t Device::submit(Lane lane, VkCommandBuffer commands) {
  const std::lock_guard lock(submitting_);
  require(VK_SUCCESS);
  Timeline& own = of(lane);
  const Timeline& other = of(lane == Lane::steps ? Lane::copies : Lane::steps);
  const std::uint64_t seen = other.retired;
  const std::uint64_t value = ++own.submitted;
  const std::array semaphores{other.semaphore.get(), own.semaphore.get()};
  const VkTimelineSemaphoreSubmitInfo values{
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 1, &seen, 1, &value};
  const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkSubmitInfo info{
      VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, semaphores.data(), &stage, 1, &commands, 1, &semaphores[1]};
  require(api().vkQueueSubmit(own.queue, 1, &info, nullptr));
  return value;
}

bool Device::wait(Lane lane, std::uint64_t value, Duration longest) {
  require(VK_SUCCESS);
  Timeline& timeline = of(lane);
  VkSemaphore semaphore = timeline.semaphore.get();
  const VkSemaphoreWaitInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &semaphore, &value};
  const VkResult result = api().vkWaitSemaphores(device_, &info, longest.count());
  if (result == VK_TIMEOUT) return false;
  require(result);
  for (std::uint64_t known = timeline.retired;
       known < value && !timeline.retired.compare_exchange_weak(known, value);) {
  }
  return true;
}

void Device::wait(Lane lane, std::uint64_t value) {
  // In slices, to notice when another thread finds the device lost.
  const Duration start = system_clock().elapsed();
  while (!wait(lane, value, std::chrono::milliseconds(100))) watchdog_.require_answer_since(start);
}

void Device::drain() {
  unless_lost([this] {
    for (const Lane lane : {Lane::steps, Lane::copies}) wait(lane, submitted(lane));
  });
}

}  // namespace quire::vulkan
