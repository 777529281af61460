#pragma once

#include <cstddef>

#include "backend/cuda/runtime.h"

namespace quire::cuda {

inline constexpr int kWarpLanes = 32;

struct Grid {
  int x = 1;
  int y = 1;  ///< At most 65,535, as is the next.
  int z = 1;
};

struct LaunchShape {
  Grid grid;                     ///< An empty one launches nothing.
  int threads = 0;               ///< Whole warps.
  std::size_t shared_bytes = 0;  ///< At most kMostSharedBytes.
};

}  // namespace quire::cuda
