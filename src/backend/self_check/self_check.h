#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backend/weight_catalog.h"
#include "base/thread_pool.h"

namespace quire {

/// Which of a backend's results have the CPU's bits. The others must be close to the CPU's.
enum class SameBits {
  everywhere,
  outside_float_sums,  ///< All but attention and the products with float or FP8 weights.
  nowhere,
};

/// A model without its matrices.
struct ModelShape {
  const Program& program;
  const WeightCatalog& weights;
  const KvLayout& layout;
};

/// Gives a new backend on the device, each time that it is called.
using OpenBackend = std::function<std::unique_ptr<Backend>()>;

/// Runs each kind of operation that the model has, and the sampler, on a device and on the CPU, with small random
/// inputs and weights. Describes the first result that is wrong, naming its operation. Throws what the backend throws.
std::optional<std::string> self_check(const ModelShape& model, const OpenBackend& open, SameBits promised,
                                      ThreadPool& threads);

}  // namespace quire
