#include "backend/cuda/core/probes.h"
#include "backend/cuda/kernels/device.cuh"

namespace quire::cuda {
namespace {

using std::int8_t;
using std::uint32_t;
using std::uint8_t;

struct ProbeArguments {
  Probe probe;
  ProbeLane* lanes;
};

template <typename A, typename B>
QUIRE_DEVICE void multiply_bytes(ProbeLane& own, int depth) {
  int sums[4];
  for (int at = 0; at < 4; ++at) sums[at] = static_cast<int>(own.c[at]);
  if (depth == 32) {
    mma_k32<A, B>(sums, own.a, own.b, sums);
  } else {
    mma_k16<A, B>(sums, {own.a[0], own.a[1]}, own.b[0], sums);
  }
  for (int at = 0; at < 4; ++at) own.out[at] = sums[at];
}

QUIRE_DEVICE void multiply_floats(ProbeLane& own, bool is_bf16) {
  float sums[4];
  for (int at = 0; at < 4; ++at) sums[at] = float_of(own.c[at]);
  is_bf16 ? mma_bf16(sums, own.a, own.b, sums) : mma_f16(sums, own.a, own.b, sums);
  for (int at = 0; at < 4; ++at) own.out[at] = bits_of(sums[at]);
}

template <bool kTransposed, int kCount>
QUIRE_DEVICE void load_some(const uint4* row, uint32_t* out) {
  uint32_t loaded[kCount];
  load_matrices<kTransposed>(loaded, row);
  for (int at = 0; at < kCount; ++at) out[at] = loaded[at];
}

template <bool kTransposed>
QUIRE_DEVICE void load_all(ProbeLane& own) {
  uint4* row = shared_memory<uint4>() + (31 - lane_index());
  store(row, load_read_only<uint4>(own.a));
  sync_warp();
  load_some<kTransposed, 1>(row, own.out);
  load_some<kTransposed, 2>(row, own.out + 1);
  load_some<kTransposed, 4>(row, own.out + 3);
}

QUIRE_DEVICE void exchange(ProbeLane& own) {
  own.out[0] = shuffle(own.a[0], 5);
  own.out[1] = shuffle_xor(own.a[0], 9);
  own.out[2] = shuffle_up(own.a[0], 3);
  own.out[3] = shuffle_down(own.a[0], 3);
  own.out[4] = ballot(lane_index() % 3 == 0);
  own.out[5] = static_cast<uint32_t>(shuffle_xor(static_cast<double>(own.a[0]), 1));
}

QUIRE_DEVICE void work_on_bytes(ProbeLane& own) {
  own.out[0] = dp4a<int8_t, int8_t>(own.a[0], own.a[1], 7);
  own.out[1] = dp4a<int8_t, uint8_t>(own.a[0], own.a[1], 7);
  own.out[2] = dp4a<uint8_t, int8_t>(own.a[0], own.a[1], 7);
  own.out[3] = dp4a<uint8_t, uint8_t>(own.a[0], own.a[1], 7);
  own.out[4] = permute_bytes(own.a[0], own.a[1], own.a[2]);
  own.out[5] = count_ones(own.a[0]);
  own.out[6] = count_leading_zeros(own.a[2]);
}

QUIRE_DEVICE void convert(ProbeLane& own) {
  const float value = float_of(own.a[0]);
  own.out[0] = to_f16_pair(value, 1);
  own.out[1] = to_bf16_pair(value, 1);
  own.out[2] = bits_of(from_f16(to_f16(value)));
  own.out[3] = bits_of(from_bf16(to_bf16(value)));
  own.out[4] = round_to_int(value);
  own.out[5] = bits_of(max_number(value, 0));
  own.out[6] = bits_of(min_number(value, 0));
}

QUIRE_DEVICE void copy_through_shared(ProbeLane& own) {
  uint32_t* words = shared_memory<uint32_t>() + 8 * lane_index();
  copy_async(words, own.a);
  commit_copies();
  copy_async<8>(words + 4, own.b);
  copy_async<4>(words + 6, own.c);
  copy_async<4>(words + 7, own.c, false);
  commit_copies();
  wait_copies<1>();
  for (int at = 0; at < 4; ++at) own.out[at] = words[at];
  wait_copies<0>();
  for (int at = 4; at < 8; ++at) own.out[at] = words[at];
}

__global__ void probe_kernel(const ProbeArguments arguments) {
  ProbeLane& own = arguments.lanes[lane_index()];
  const int depth = arguments.probe < Probe::mma_k16_s8_s8 ? 32 : 16;
  switch (arguments.probe) {
    case Probe::mma_k32_s8_s8:
    case Probe::mma_k16_s8_s8:
      return multiply_bytes<int8_t, int8_t>(own, depth);
    case Probe::mma_k32_s8_u8:
    case Probe::mma_k16_s8_u8:
      return multiply_bytes<int8_t, uint8_t>(own, depth);
    case Probe::mma_k32_u8_s8:
    case Probe::mma_k16_u8_s8:
      return multiply_bytes<uint8_t, int8_t>(own, depth);
    case Probe::mma_k32_u8_u8:
    case Probe::mma_k16_u8_u8:
      return multiply_bytes<uint8_t, uint8_t>(own, depth);
    case Probe::mma_f16:
      return multiply_floats(own, false);
    case Probe::mma_bf16:
      return multiply_floats(own, true);
    case Probe::load_matrices:
      return load_all<false>(own);
    case Probe::load_transposed:
      return load_all<true>(own);
    case Probe::shuffles:
      return exchange(own);
    case Probe::bytes:
      return work_on_bytes(own);
    case Probe::conversions:
      return convert(own);
    case Probe::copies:
      return copy_through_shared(own);
  }
}

}  // namespace

void run_probe(Stream stream, Probe probe, ProbeLane* lanes) {
  // The most shared memory that any kernel may have, which must be asked for.
  launch(probe_kernel, {{1}, kWarpLanes, kMostSharedBytes}, stream, {probe, lanes});
}

}  // namespace quire::cuda
