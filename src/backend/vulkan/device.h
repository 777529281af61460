#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "backend/usage_meter.h"
#include "backend/vulkan/instance.h"
#include "backend/vulkan/pace.h"
#include "backend/watchdog.h"

namespace quire::vulkan {

/// A Vulkan object that its device counts. The device must outlive it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Work on the device is one of two kinds. Each has a timeline semaphore, and a queue of its own where there are two.
enum class Lane { steps, copies };

/// An open device. Any thread may use it.
///
/// Once a call has failed, or a wait has passed its limit, the device is lost for good: every later call throws
/// Error(unavailable), and nothing is destroyed any more, since work on it may never end.
class Device {
 public:
  /// Throws Error(bad_setting).
  explicit Device(const VulkanOptions& options);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const Api& api() const { return instance_->api(); }
  VkDevice handle() const { return device_; }
  const PhysicalDevice& physical() const { return physical_; }
  std::uint32_t family(Lane lane) const { return of(lane).family; }
  std::size_t most_buffer_bytes() const { return most_buffer_bytes_; }

  /// The bits that a timestamp has, or 0.
  std::uint32_t timestamp_bits() const { return timestamp_bits_; }

  /// What more this process may take of its memory.
  std::size_t free_bytes() const;

  /// All but `token_weight_bytes`.
  DeviceUsage usage() const { return meter_.read(); }
  void count(Traffic kind, std::size_t bytes) { meter_.count(kind, bytes); }

  Watchdog& watchdog() { return watchdog_; }

  /// For the one thread that submits steps.
  Pace& pace() { return pace_; }

  /// Throws Error(unavailable), and loses the device, unless `result` is a success.
  void require(VkResult result);

  /// `bytes` are those of the device's own memory that the object holds.
  template <typename Handle, typename Destroy>
  Owned<Handle> own(Handle object, Destroy destroy, std::size_t bytes = 0) {
    meter_.add_object(bytes);
    return {object, [this, destroy, bytes](Handle doomed) {
              if (!watchdog_.is_lost()) destroy(device_, doomed, nullptr);
              meter_.remove_object(bytes);
            }};
  }

  template <typename Info, typename Handle, typename Destroy>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*), Destroy destroy,
                       const Info& info) {
    Handle object{};
    require(make(device_, &info, nullptr, &object));
    return own(object, destroy);
  }

  /// Gives the value that the lane's timeline reaches when the commands have retired. They see all that the other lane
  /// wrote in work which has been waited for.
  std::uint64_t submit(Lane lane, VkCommandBuffer commands);

  /// The value of the latest submission, for the one thread that submits to this lane.
  std::uint64_t submitted(Lane lane) const { return of(lane).submitted; }

  /// Gives false if the value has not been reached after `longest`.
  bool wait(Lane lane, std::uint64_t value, Duration longest);
  void wait(Lane lane, std::uint64_t value);

  /// Waits for all that has been submitted, unless the device is lost.
  void drain();

 private:
  struct Timeline {
    std::uint32_t family = 0;
    VkQueue queue = nullptr;
    Owned<VkSemaphore> semaphore;
    std::uint64_t submitted = 0;
    std::atomic<std::uint64_t> retired = 0;
  };

  const Timeline& of(Lane lane) const { return lanes_[static_cast<int>(lane)]; }
  Timeline& of(Lane lane) { return lanes_[static_cast<int>(lane)]; }

  /// Gives the copies' queue's number in its family.
  std::uint32_t choose_families();
  void open(std::uint32_t copy_queue);

  std::unique_ptr<Instance> instance_;
  PhysicalDevice physical_;
  std::size_t most_buffer_bytes_;
  Watchdog watchdog_;
  Pace pace_;
  UsageMeter meter_;
  std::uint32_t timestamp_bits_ = 0;
  VkDevice device_ = nullptr;

  std::mutex submitting_;
  std::array<Timeline, 2> lanes_;
};

}  // namespace quire::vulkan
