#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace quire {

/// Of a device with memory of its own.
struct DeviceUsage {
  std::size_t bytes = 0;
  std::size_t objects = 0;  ///< Of its driver's.
  std::uint64_t created_objects = 0;
  std::size_t token_weight_bytes = 0;  ///< What decoding one token reads of the weights.

  // What all steps so far have copied to the device and back.
  std::uint64_t step_upload_bytes = 0;  ///< Beside their rotary rows.
  std::uint64_t rotary_upload_bytes = 0;
  std::uint64_t step_readback_bytes = 0;

  std::optional<double> busy_seconds;  ///< Of all forward passes and sampling so far, on a device that times both.
};

}  // namespace quire
