#pragma once

#include <cstddef>
#include <limits>

namespace quire {

/// How far the weights that cannot be streamed may exceed `HostWeightLimits::bytes`.
inline constexpr std::size_t kUnstreamableExcessBytes = std::size_t{64} << 20;

/// How a backend may keep weights in the host's memory. They matter only for matrices that can be read again from
/// their files: the others are copied at once.
struct HostWeightLimits {
  /// The most for all weights. Dense matrices come first, experts share the rest, and what is left over is read from
  /// the files whenever a step needs it.
  std::size_t bytes = std::numeric_limits<std::size_t>::max();

  /// Weights that come to no more than this are loaded by `prepare`. More are loaded by steps, and by `load_more`.
  std::size_t load_at_once_bytes = std::size_t{256} << 20;
};

}  // namespace quire
