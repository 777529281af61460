#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/host_weight_limits.h"
#include "backend/weight_catalog.h"
#include "base/thread_pool.h"
#include "quire/options.h"

namespace quire {

struct CudaDevice {
  std::string name;
  std::size_t memory_bytes = 0;
  int capability = 0;  ///< 90 for compute capability 9.0.
  int multiprocessors = 0;
  std::string lacks;  ///< What Quire needs of it and it does not have, or empty.
};

/// Numbered as `--device cuda:N` has them, and never none. Throws Error(bad_setting) if this build has no CUDA, or the
/// machine no driver, too old a one, or no device.
std::vector<CudaDevice> list_cuda_devices();

/// The number that `CudaOptions::device` stands for. Throws Error(bad_setting) if that device cannot be used.
int choose_cuda_device(std::optional<int> wanted);

struct CudaOptions {
  std::optional<int> device;  ///< By default the one with the most memory, of those that can be used.
  Numerics numerics = Numerics::native;
  std::chrono::milliseconds longest_wait = std::chrono::minutes(2);  ///< After it, the device counts as lost.

  /// The most of the device's memory for experts, which must then be quantised. Those that it has no room for are the
  /// CPU's, within `host`, and move up as they are used. By default all lie on the device.
  std::optional<std::size_t> expert_bytes;
  HostWeightLimits host;

  std::optional<std::size_t> most_bytes;  ///< Of the device's memory, for everything.

  /// What the matrices and vectors will come to, without experts that `expert_bytes` is for. They then share one
  /// allocation. Otherwise they take several, with up to a few percent to spare.
  std::optional<std::size_t> weight_bytes;
};

/// The threads pack the weights, and must outlive the backend. Throws Error(bad_setting), naming the way out.
std::unique_ptr<Backend> make_cuda_backend(ThreadPool& threads, const CudaOptions& options = {});

// What a backend will take of its device's memory. These use no device, and read no weight.

std::size_t cuda_matrix_bytes(const PackedMatrix& shape, bool has_bias);
std::size_t cuda_vector_bytes(std::size_t values);

/// All but the matrices, the vectors, `options.expert_bytes` and the pool's blocks. The program has the catalog's ids.
std::size_t cuda_step_bytes(const CudaDevice& device, const CudaOptions& options, const WeightCatalog& catalog,
                            const Program& program, const KvLayout& layout, const Capacity& capacity);

/// The bytes a second that a kernel which does nothing else reads from the device's memory, within `most_bytes`.
double measure_cuda_bandwidth(const CudaOptions& options);

}  // namespace quire
