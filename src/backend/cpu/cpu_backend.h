#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"
#include "backend/host_weight_limits.h"
#include "base/thread_pool.h"
#include "quire/options.h"

namespace quire {

/// `kernels` names an instruction set such as "avx2", or is empty for the fastest that the
/// processor has. Throws Error(bad_setting) for one that it lacks. The threads must outlive the backend, and are free
/// for other work between its calls. Native numerics differ only with a processor that has bf16 dot products.
std::unique_ptr<Backend> make_cpu_backend(ThreadPool& threads, std::string_view kernels = {},
                                          const HostWeightLimits& limits = {}, Numerics numerics = Numerics::portable);

/// What `add_matrix` would add to this backend's `weight_bytes`. It reads none of the weights.
std::size_t cpu_matrix_bytes(const MatrixSource& source);

}  // namespace quire
