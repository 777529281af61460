#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "backend/vulkan/commands.h"
#include "backend/vulkan/memory.h"

namespace quire::vulkan {

/// Moves weights and the tiers' pages through a ring of host buffers, on the copies' lane. The host fills or empties
/// one while the device works on another, and each is reused only once its own copy has retired. Any thread may use
/// it. Each call throws Error(unavailable) if the device is lost.
class Staging {
 public:
  explicit Staging(Device& device);

  /// The host's bytes lie one after another. An upload has been read, but not finished, when it returns.
  void upload(std::span<const Region> regions, const void* from);
  void download(std::span<const Region> regions, void* to);

  /// After this, steps see all uploads so far.
  void finish();

 private:
  struct Slot {
    Allocation memory;
    Commands commands;
    std::span<char> destination;  ///< Of a download that has not been collected.
  };

  /// Cuts the regions into the slots' worth, and calls `prepare(slot, bytes before, bytes)` before each is submitted.
  template <typename Prepare>
  void transfer(std::span<const Region> regions, bool is_upload, const Prepare& prepare);

  static void collect(Slot& slot);

  Device& device_;
  std::mutex mutex_;
  std::deque<Slot> slots_;
  std::size_t next_ = 0;
};

}  // namespace quire::vulkan
