#include "backend/cuda/faults/broken_kernels.h"
#include "backend/cuda/kernels/device.cuh"

namespace quire::cuda {
namespace {

struct Reversal {
  int* values;
  Mistake mistake;
};

/// Reverses the order of the warps, and then that of each warp's lanes.
__global__ void reverse_kernel(const Reversal reversal) {
  const auto [values, mistake] = reversal;
  int* first = shared_memory<int>();
  int* second = first + kReversed;
  const int own = thread_index();

  copy_async<4>(first + own, values + own);
  commit_copies();
  if (mistake == Mistake::waits_for_too_few) {
    wait_copies<1>();
  } else if (mistake != Mistake::missing_wait) {
    wait_copies<0>();
  }
  if (mistake == Mistake::divergent_barrier && warp_index() == 2) return;
  if (mistake != Mistake::missing_barrier) sync_block();
  if (mistake != Mistake::reads_fresh_shared) second[own] = first[own ^ (kReversed - kWarpLanes)];
  if (mistake != Mistake::missing_warp_barrier) sync_warp();
  values[own] = second[own ^ (kWarpLanes - 1)];

  if (mistake == Mistake::divergent_shuffle && lane_index() < 16) shuffle_xor(own, 1);
  if (mistake == Mistake::misaligned_load) load_read_only<int4>(values + 2);
  if (mistake == Mistake::global_overrun) load_read_only<int>(values + own + 1);
  if (mistake == Mistake::shared_overrun) copy_async<4>(second + own + 1, values);
}

}  // namespace

void reverse_ints(Stream stream, int* values, Mistake mistake, const LaunchShape& shape) {
  launch(reverse_kernel, shape, stream, {values, mistake});
}

}  // namespace quire::cuda
