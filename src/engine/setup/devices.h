#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/self_check/self_check.h"
#include "quire/options.h"

namespace quire {

/// Where a model runs, and with which arithmetic. The device is never `automatic`.
struct Placement {
  DeviceChoice device;
  Numerics numerics = Numerics::portable;
};

/// As the flags have them.
std::string name_of(const DeviceChoice& device);
std::string_view name_of(Numerics numerics);

/// Calls `start` with the device that the options name. For `automatic`, calls it with each CUDA GPU and then with the
/// CPU, until it no longer throws Error(bad_setting or unavailable), and logs why each was passed over.
void place(const EngineOptions& options, const std::function<void(const Placement&)>& start);

/// A backend without weights. A CUDA device must first pass the self-check for the model. The threads must outlive the
/// backend. Throws Error(bad_setting), or Error(unavailable) for a device that is lost meanwhile.
std::unique_ptr<Backend> open_backend(const Placement& placement, const ModelShape& model, ThreadPool& threads);

/// The bytes a second that a kernel which does nothing else reads from a GPU's memory.
double measure_bandwidth(const DeviceChoice& gpu);

struct Gpu {
  DeviceChoice choice;
  std::string name;
  std::string kind;  ///< CUDA's compute capability, or Vulkan's type of device.
  std::size_t memory_bytes = 0;
  std::string lacks;  ///< What Quire needs of it and it does not have, or empty.
};

/// Those of `cuda` or of `vulkan`. Throws Error(bad_setting) if there are none, saying why.
std::vector<Gpu> list_gpus(DeviceChoice::Kind kind);

/// The real GPUs that Quire could use. It loads no driver on a machine that plainly has none.
std::vector<Gpu> usable_gpus();

}  // namespace quire
