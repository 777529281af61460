#include "backend/vulkan/memory.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace quire::vulkan {
namespace {

constexpr std::size_t kLargestChunk = std::size_t{256} << 20;

std::uint32_t choose_memory_type(const PhysicalDevice& device, std::uint32_t allowed, Allocation::Side side) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const bool on_host = side == Allocation::Side::host;
  const VkMemoryPropertyFlags needed = on_host ? kMappable : VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  for (const bool is_choosy : {true, false}) {
    for (std::uint32_t type = 0; type < device.memory.memoryTypeCount; ++type) {
      const auto [flags, heap] = device.memory.memoryTypes[type];
      const bool is_best = on_host ? (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0 : heap == device.heap;
      if ((allowed >> type & 1) != 0 && (flags & needed) == needed && (is_best || !is_choosy)) return type;
    }
  }
  panic("Vulkan promises both kinds of memory for every buffer");
}

}  // namespace

Allocation::Allocation(Device& device, std::size_t bytes, Side side) {
  const Api& api = device.api();
  const bool on_host = side == Side::host;
  if (bytes > device.physical().most_allocation_bytes) {
    fail(ErrorKind::bad_setting,
         "a buffer of {} is more than the {} that {} allows; lower --prefill-step-size, "
         "--max-num-seqs or --max-context",
         format_size(bytes), format_size(device.physical().most_allocation_bytes), device.physical().name);
  }
  const std::array families{device.family(Lane::steps), device.family(Lane::copies)};
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (!on_host) usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  buffer_ = device.create(
      api.vkCreateBuffer, api.vkDestroyBuffer,
      VkBufferCreateInfo{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, bytes, usage,
                         families[0] == families[1] ? VK_SHARING_MODE_EXCLUSIVE : VK_SHARING_MODE_CONCURRENT,
                         families.size(), families.data()});

  VkMemoryRequirements needs{};
  api.vkGetBufferMemoryRequirements(device.handle(), buffer_.get(), &needs);
  const VkMemoryAllocateFlagsInfo addressed{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                            VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, on_host ? nullptr : &addressed, needs.size,
                                  choose_memory_type(device.physical(), needs.memoryTypeBits, side)};
  VkDeviceMemory memory = nullptr;
  if (const VkResult result = api.vkAllocateMemory(device.handle(), &info, nullptr, &memory); result != VK_SUCCESS) {
    fail(ErrorKind::bad_setting, "{} cannot give {} more after {}: {}; lower --cache-memory, or use --quantize",
         device.physical().name, format_size(bytes), format_size(device.usage().bytes), describe_result(result));
  }
  memory_ = device.own(memory, api.vkFreeMemory, on_host ? 0 : needs.size);
  device.require(api.vkBindBufferMemory(device.handle(), buffer_.get(), memory, 0));

  whole_ = {buffer_.get(), 0, bytes};
  if (on_host) {
    void* start = nullptr;
    device.require(api.vkMapMemory(device.handle(), memory, 0, bytes, 0, &start));
    mapped_ = static_cast<char*>(start);
  } else {
    const VkBufferDeviceAddressInfo asked{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer_.get()};
    whole_.address = api.vkGetBufferDeviceAddress(device.handle(), &asked);
  }
}

Region Arena::allocate(std::size_t bytes) {
  const std::size_t taken = aligned(bytes);
  total_ += taken;
  auto chunk =
      std::ranges::find_if(chunks_, [&](auto& one) { return one.used + taken <= one.allocation.whole().bytes; });
  if (chunk == chunks_.end()) {
    // Regions of one size come in crowds, so a chunk holds a whole number of them.
    const std::size_t allowed = kLeastSpareBytes + total_ + total_ / kSpareShare - allocated_;
    const std::size_t room = std::min({allowed, kLargestChunk, device_.most_buffer_bytes()});
    chunk = chunks_.insert(chunk, {Allocation(device_, std::max(room / taken, std::size_t{1}) * taken)});
    allocated_ += chunk->allocation.whole().bytes;
  }
  return chunk->allocation.whole().part(std::exchange(chunk->used, chunk->used + taken), bytes);
}

BlockPool::BlockPool(Device& device, std::size_t blocks, std::size_t block_bytes)
    : block_bytes_(block_bytes), per_buffer_(std::max<std::size_t>(device.most_buffer_bytes() / block_bytes, 1)) {
  for (std::size_t first = 0; first < blocks; first += per_buffer_) {
    buffers_.emplace_back(device, std::min(per_buffer_, blocks - first) * block_bytes);
  }
}

void record_copy(const Device& device, VkCommandBuffer commands, const Region& from, const Region& to) {
  const VkBufferCopy copy{from.offset, to.offset, std::min(from.bytes, to.bytes)};
  if (copy.size > 0) device.api().vkCmdCopyBuffer(commands, from.buffer, to.buffer, 1, &copy);
}

}  // namespace quire::vulkan
