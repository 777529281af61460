#include "backend/vulkan/staging.h"

#include <algorithm>
#include <utility>

namespace quire::vulkan {
namespace {

constexpr int kStagingSlots = 4;
constexpr std::size_t kSlotBytes = std::size_t{4} << 20;

}  // namespace

Staging::Staging(Device& device) : device_(device) {
  for (int slot = 0; slot < kStagingSlots; ++slot) {
    slots_.push_back(
        {{device, std::min(kSlotBytes, device.most_buffer_bytes()), Allocation::Side::host}, {device, Lane::copies}});
  }
}

void Staging::collect(Slot& slot) {
  const std::span<char> destination = std::exchange(slot.destination, {});
  slot.commands.wait();
  std::copy_n(slot.memory.mapped(), destination.size(), destination.begin());
}

template <typename Prepare>
void Staging::transfer(std::span<const Region> regions, bool is_upload, const Prepare& prepare) {
  std::size_t done = 0;
  for (std::size_t within = 0; !regions.empty();) {
    Slot& slot = slots_[next_++ % slots_.size()];
    collect(slot);
    VkCommandBuffer commands = slot.commands.begin();
    const Region& room = slot.memory.whole();
    std::size_t used = 0;
    while (!regions.empty() && used < room.bytes) {
      const std::size_t count = std::min(regions.front().bytes - within, room.bytes - used);
      const Region near = room.part(used, count);
      const Region far = regions.front().part(within, count);
      record_copy(device_, commands, is_upload ? near : far, is_upload ? far : near);
      used += count;
      within += count;
      if (within < regions.front().bytes) continue;
      regions = regions.subspan(1);
      within = 0;
    }
    prepare(slot, std::exchange(done, done + used), used);
    slot.commands.submit();
  }
}

void Staging::upload(std::span<const Region> regions, const void* from) {
  const std::lock_guard lock(mutex_);
  transfer(regions, true, [&](Slot& slot, std::size_t before, std::size_t bytes) {
    std::copy_n(static_cast<const char*>(from) + before, bytes, slot.memory.mapped());
  });
}

void Staging::download(std::span<const Region> regions, void* to) {
  const std::lock_guard lock(mutex_);
  transfer(regions, false, [&](Slot& slot, std::size_t before, std::size_t bytes) {
    slot.destination = {static_cast<char*>(to) + before, bytes};
  });
  for (std::size_t turn = 0; turn < slots_.size(); ++turn) collect(slots_[(next_ + turn) % slots_.size()]);
}

void Staging::finish() {
  const std::lock_guard lock(mutex_);
  for (const Slot& slot : slots_) slot.commands.wait();
}

}  // namespace quire::vulkan
