#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/norm.h"
#include "backend/cuda/kernels/quads.cuh"

namespace quire::cuda {
namespace {

constexpr int kMostThreads = 1024;

/// What a block has in shared memory, before the run itself.
struct alignas(16) Statistics {
  float mean;
  float scale;
};

/// For one warp. Subtracting a mean of 0 changes no bit.
QUIRE_DEVICE Statistics measure(const float* run, int width, const NormPart& part) {
  if (part.bias == nullptr) return {0, rms_scale(run, width, part.epsilon)};
  float sum = 0;
#pragma unroll 16
  for (int at = lane_index() % kRunningSums; at < width; at += kRunningSums) sum += run[at];
  const float mean = total_of_sixteen(sum) / static_cast<float>(width);
  float squares = 0;
#pragma unroll 16
  for (int at = lane_index() % kRunningSums; at < width; at += kRunningSums) {
    squares = fma_rn(run[at] - mean, run[at] - mean, squares);
  }
  return {mean, rms_scale(squares, width, part.epsilon)};
}

QUIRE_DEVICE void write_result(const Norms& norms, const NormPart& part, int column, Quad values, int count) {
  const int row = block_index().x;
  if (norms.gate.data != nullptr) {
    const Quad gates = load_some(norms.gate[row] + column, count);
#pragma unroll
    for (int at = 0; at < 4; ++at) values[at] *= activated(gates[at], norms.activation);
  }
  store_some(part.out[row] + column, values, count);
  if (norms.sum.data != nullptr) {
    const Quad sums = load_some(norms.sum[row] + column, count);
#pragma unroll
    for (int at = 0; at < 4; ++at) values[at] += sums[at];
    store_some(norms.sum[row] + column, values, count);
  }
}

/// A block for each run of each row. All its threads fetch the run, since only 16 can sum it.
__global__ void __launch_bounds__(kMostThreads) norm_kernel(const __grid_constant__ Norms norms) {
  const int row = block_index().x;
  const int width = norms.width;
  int column = block_index().y * width;
  int index = 0;
  while (column >= norms.parts[index].in.width) column -= norms.parts[index++].in.width;
  const NormPart& part = norms.parts[index];

  Statistics* const statistics = shared_memory<Statistics>();
  auto* const run = reinterpret_cast<float*>(statistics + 1);
  const int first = 4 * thread_index();
  const int stride = 4 * block_threads();
  // In decoding, a thread has about one quad, whose weights can arrive while the sums are made.
  const Quad first_weights = load_some(part.weight + first, width - first);
  for (int dim = first; dim < width; dim += stride) {
    store_quad(run + dim, load_some(part.in[row] + column + dim, width - dim));
  }
  sync_block();
  if (warp_index() == 0) {
    const Statistics measured = measure(run, width, part);
    if (lane_index() == 0) *statistics = measured;
  }
  sync_block();

  const auto [mean, scale] = *statistics;
  for (int dim = first; dim < width; dim += stride) {
    Quad values = load_quad(run + dim);
    const Quad weights = dim == first ? first_weights : load_quad(part.weight + dim);
    // Adding -0 changes no bit.
    const Quad biases = part.bias == nullptr ? Quad{{-0.0F, -0.0F, -0.0F, -0.0F}} : load_quad(part.bias + dim);
#pragma unroll
    for (int at = 0; at < 4; ++at) values[at] = normalized(values[at] - mean, scale, weights[at]) + biases[at];
    write_result(norms, part, column + dim, values, width - dim);
  }
}

}  // namespace

void normalize_rows(Stream stream, const Norms& norms) {
  int runs = 0;
  for (int part = 0; part < norms.part_count; ++part) runs += norms.parts[part].in.width / norms.width;
  const int quads = divide_up(norms.width, 4);
  const int rows = norms.parts[0].out.count;
  // With many rows, smaller blocks let a multiprocessor fetch some while it sums others.
  const int threads = std::min(round_up(quads, kWarpLanes), rows > 128 ? kMostThreads / 4 : kMostThreads);
  launch(norm_kernel, {{rows, runs}, threads, sizeof(Statistics) + sizeof(Quad) * quads}, stream, norms);
}

}  // namespace quire::cuda
