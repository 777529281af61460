#pragma once

#include <cstddef>
#include <cstdint>

namespace quire {

/// Where a model's weights are now, and what has been moved since start-up. Sizes are of repacked weights.
struct WeightUsage {
  std::size_t gpu_bytes = 0;
  std::size_t host_bytes = 0;
  std::size_t loading_bytes = 0;  ///< That have room in some memory, and are not there yet.

  std::uint64_t read_bytes = 0;    ///< From the files, as they store them.
  std::uint64_t upload_bytes = 0;  ///< Of experts that went to a GPU after start-up, to stay or for one step.

  /// An expert counts once in each step that uses it, by where that step found it.
  std::uint64_t gpu_experts = 0;
  std::uint64_t host_experts = 0;
  std::uint64_t file_experts = 0;

  bool file_has_changed = false;  ///< Then no step that needs the files can succeed.

  WeightUsage& operator+=(const WeightUsage& other) {
    gpu_bytes += other.gpu_bytes;
    host_bytes += other.host_bytes;
    loading_bytes += other.loading_bytes;
    read_bytes += other.read_bytes;
    upload_bytes += other.upload_bytes;
    gpu_experts += other.gpu_experts;
    host_experts += other.host_experts;
    file_experts += other.file_experts;
    file_has_changed |= other.file_has_changed;
    return *this;
  }
};

}  // namespace quire
