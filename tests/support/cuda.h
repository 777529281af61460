#pragma once

#include <algorithm>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace quire::testing {

/// Empty if there is a device that Quire can use, as there always is in the emulation.
inline std::string why_no_cuda() {
  try {
    const std::vector<CudaDevice> devices = list_cuda_devices();
    if (std::ranges::any_of(devices, [](const CudaDevice& device) { return device.lacks.empty(); })) return "";
    return devices.front().name + " lacks " + devices.front().lacks;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace quire::testing
