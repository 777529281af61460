#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/cuda_backend.h"
#include "quire/options.h"

namespace quire {

/// As the flags have them.
std::string name_of(const DeviceChoice& device);
std::string_view name_of(Numerics numerics);

/// Also reads `cuda:0,cuda:1`, as other servers have it. Throws Error(bad_setting).
DeviceChoice parse_device(std::string_view text);

struct Gpu {
  DeviceChoice choice;
  std::string name;
  std::string kind;  ///< CUDA's compute capability, or Vulkan's type of device.
  std::size_t memory_bytes = 0;
  std::string lacks;  ///< What Quire needs of it and it does not have, or empty.
  std::optional<CudaDevice> cuda;
  std::size_t free_bytes = 0;  ///< Only `find_gpus` asks for that.

  bool shares_host_memory() const { return kind == "integrated" || kind == "software"; }
};

/// Those of `cuda` or of `vulkan`. Throws Error(bad_setting) if there are none, saying why.
std::vector<Gpu> list_gpus(DeviceChoice::Kind kind);

/// The real GPUs that Quire could use. It loads no driver on a machine that plainly has none.
std::vector<Gpu> usable_gpus();

/// Those that a choice other than `automatic` names, in its order. Throws Error(bad_setting) if one cannot be used, or
/// Error(unavailable) if it is lost meanwhile.
std::vector<Gpu> find_gpus(const DeviceChoice& device, ThreadPool& threads);

/// The bytes a second that a kernel which does nothing else reads from a GPU's memory, within `most_bytes` of it.
double measure_bandwidth(const DeviceChoice& gpu, std::size_t most_bytes);

}  // namespace quire
