#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "spec/device_usage.h"

namespace quire {

/// The bytes that are copied between the host and a GPU.
enum class Traffic { step_upload, rotary_upload, step_readback, other };

/// Counts what a backend holds of a GPU, and what it copies. Any thread may use it.
class UsageMeter {
 public:
  /// `bytes` are those of the device's own memory that the object holds.
  void add_object(std::size_t bytes) {
    bytes_ += bytes;
    ++objects_;
    ++created_objects_;
  }

  void remove_object(std::size_t bytes) {
    bytes_ -= bytes;
    --objects_;
  }

  void count(Traffic kind, std::size_t bytes) { traffic_[static_cast<int>(kind)] += bytes; }

  /// All but `token_weight_bytes`.
  DeviceUsage read() const {
    const auto counted = [&](Traffic kind) { return traffic_[static_cast<int>(kind)].load(); };
    return {.bytes = bytes_,
            .objects = objects_,
            .created_objects = created_objects_,
            .step_upload_bytes = counted(Traffic::step_upload),
            .rotary_upload_bytes = counted(Traffic::rotary_upload),
            .step_readback_bytes = counted(Traffic::step_readback)};
  }

 private:
  std::atomic<std::size_t> bytes_ = 0;
  std::atomic<std::size_t> objects_ = 0;
  std::atomic<std::uint64_t> created_objects_ = 0;
  std::array<std::atomic<std::uint64_t>, static_cast<int>(Traffic::other) + 1> traffic_{};
};

}  // namespace quire
