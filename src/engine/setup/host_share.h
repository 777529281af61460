#pragma once

#include <cstddef>
#include <span>

#include "engine/setup/model_stages.h"
#include "engine/setup/placement.h"

namespace quire {

/// The weights that one part of a model would keep in the host's memory, the most urgent first.
struct HostDemand {
  std::size_t dense = 0;    ///< That every token reads.
  std::size_t experts = 0;  ///< That no GPU has.
  std::size_t rest = 0;     ///< Embeddings and an encoder; or copies of the experts that a GPU has.

  std::size_t token_experts = 0;  ///< What one token reads of `experts`.
  std::size_t unstreamable = 0;   ///< What must be in memory, of any kind.

  static HostDemand of_cpu(const WeightSizes& sizes);

  /// Of a GPU that holds `share` of its experts. The sizes are the host's.
  static HostDemand of_gpu(const WeightSizes& sizes, double share);

  std::size_t bytes() const { return dense + experts + rest; }
};

/// Divides `bytes` among the parts, which have a demand each, and notes in them what lies in the host's memory and what
/// only in the files.
void share_host_memory(std::size_t bytes, std::span<const HostDemand> demands, std::span<Placement::Part> parts);

/// `share` of `bytes`, rounded down.
inline std::size_t share_of(std::size_t bytes, double share) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * share);
}

/// What share `part` is of `whole`. Nothing is all of nothing.
inline double ratio_of(std::size_t part, std::size_t whole) {
  return whole == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace quire
