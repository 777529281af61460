#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <mutex>
#include <span>

#include "backend/cuda/device.h"

namespace quire::cuda {

/// Copies between the host's ordinary memory and the device, on the copies' stream, through two pinned buffers: the
/// host fills or empties one while the link works on the other. Any thread may use it.
///
/// Nothing orders these copies against the steps' stream but the host. So they are only for memory that no unfinished
/// work there uses, and steps may use an upload only after `finish`.
class Staging {
 public:
  static constexpr std::size_t kBufferBytes = 16 << 20;

  /// Some of the device's memory.
  using Region = std::span<std::byte>;

  explicit Staging(Device& device);

  /// The regions' bytes lie one after another on the host, where they are not needed after the call.
  void upload(std::span<const Region> to, const void* from);
  void upload(void* to, const void* from, std::size_t bytes);

  /// Saves a copy: `write` makes the bytes, at most kBufferBytes of them, in pinned memory.
  void upload_in_place(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write);

  /// Waits for all uploads so far.
  void finish();

  /// Returns when the bytes are there.
  void download(std::span<const Region> from, void* to);

 private:
  struct Buffer {
    Memory memory;
    Event idle;
  };

  /// The one that was used longest ago, once the device is done with it.
  Buffer& next_buffer();

  Device& device_;
  std::mutex mutex_;
  std::array<Buffer, 2> buffers_;
  std::size_t turn_ = 0;
};

}  // namespace quire::cuda
