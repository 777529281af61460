#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "backend/host_weight_limits.h"
#include "engine/setup/devices.h"

namespace quire {

/// The bytes that a model may take.
struct Budgets {
  struct OfGpu {
    Gpu gpu;
    std::size_t bytes = 0;
  };

  std::size_t host = 0;
  std::size_t host_weights = 0;  ///< The most of those for weights.
  std::vector<OfGpu> gpus;       ///< Of one kind, in the order in which they are filled.
};

/// Bytes of weights, by the fastest place that has them.
struct BytesByPlace {
  std::size_t gpu = 0;
  std::size_t host = 0;
  std::size_t file = 0;
};

/// Where a model runs, and with which arithmetic.
struct Placement {
  /// Consecutive layers, with their pages of the pool, on one device.
  struct Part {
    DeviceChoice device;
    int first_operation = 0;  ///< Of the program.
    BytesByPlace weights;
    BytesByPlace token_reads;  ///< Of those, for one decoded token, if all experts are chosen equally often.
    std::size_t pool_bytes = 0;
    std::size_t step_bytes = 0;

    /// If a GPU has no room for all of these layers' experts: its share of them, which `weights` includes.
    std::optional<std::size_t> gpu_expert_bytes;

    std::size_t host_bytes = 0;  ///< Of weights in the host's memory, with copies of experts that may leave a GPU.
    std::size_t unstreamable_bytes = 0;  ///< Of weights that need the host's memory, whether or not they have got it.

    // What its backend may take, which is no less than the above.
    std::size_t most_gpu_bytes = 0;
    std::size_t most_host_weight_bytes = 0;

    bool is_on_gpu() const { return device.kind != DeviceChoice::Kind::cpu; }
    bool keeps_unstreamable() const { return unstreamable_bytes <= most_host_weight_bytes + kUnstreamableExcessBytes; }
  };

  DeviceChoice device;  ///< The GPUs that have a part, or else the CPU.
  Numerics numerics = Numerics::portable;
  std::vector<Part> parts;  ///< In the order of the layers. The CPU's comes last.
  std::size_t host_cache_bytes = 0;
  std::vector<Budgets::OfGpu> too_small;  ///< GPUs that were needed, and have no room for a layer.

  BytesByPlace weights() const { return total(&Part::weights); }
  BytesByPlace token_reads() const { return total(&Part::token_reads); }

  BytesByPlace total(BytesByPlace Part::* bytes) const {
    BytesByPlace sum;
    for (const Part& part : parts) {
      const auto [gpu, host, file] = part.*bytes;
      sum = {sum.gpu + gpu, sum.host + host, sum.file + file};
    }
    return sum;
  }
};

}  // namespace quire
