#include "backend/vulkan/submission.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::vulkan {

Submission::Submission(Device& device, std::size_t bytes)
    : device_(device),
      commands_(device, Lane::steps),
      host_(device, bytes, Allocation::Side::host),
      on_device_(device, bytes) {}

void Submission::begin() {
  commands_.begin();
  used_ = uploaded_ = 0;
}

VkDeviceAddress Submission::add_bytes(std::span<const std::byte> bytes) {
  const std::size_t taken = room_for<std::byte>(bytes.size());
  check(taken <= free_bytes(), "a step is within the capacity that its backend was prepared for");
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(host_.mapped()) + used_);
  return on_device_.whole().address + std::exchange(used_, used_ + taken);
}

void Submission::upload(Traffic kind) {
  const std::size_t first = std::exchange(uploaded_, used_);
  copy(host_.whole().part(first, used_ - first), on_device_.whole().part(first, used_ - first), kind);
}

void Submission::read_back(const Region& from, const Region& to) {
  copy(from, to, Traffic::step_readback);
}

void Submission::copy(const Region& from, const Region& to, Traffic kind) {
  record_copy(device_, buffer(), from, to);
  device_.count(kind, from.bytes);
}

}  // namespace quire::vulkan
