#pragma once

#include "backend/cuda/kernels/launch.h"

namespace quire::cuda {

/// A kernel that reverses kReversed ints through shared memory can be launched with one of these in it.
enum class Mistake {
  none,
  missing_barrier,
  missing_warp_barrier,
  missing_wait,
  waits_for_too_few,
  divergent_barrier,
  divergent_shuffle,
  misaligned_load,
  global_overrun,
  shared_overrun,
  reads_fresh_shared,
};

inline constexpr int kReversed = 128;
inline constexpr LaunchShape kReversingShape{{1}, kReversed, 2 * kReversed * sizeof(int)};

void reverse_ints(Stream stream, int* values, Mistake mistake, const LaunchShape& shape = kReversingShape);

}  // namespace quire::cuda
