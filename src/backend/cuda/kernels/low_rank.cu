#include "backend/cuda/kernels/low_rank.h"
#include "backend/cuda/kernels/math.cuh"
#include "backend/low_rank.h"

namespace quire::cuda {
namespace {

constexpr int kLowRankThreads = 512;

QUIRE_DEVICE int padded_halves(int width) {
  return (width + 31) / 32 * 32;
}

/// A block for each row. Half a warp multiplies the input by a row of A, and then a thread makes each output.
__global__ void __launch_bounds__(kLowRankThreads) low_rank_kernel(const __grid_constant__ LowRankRows job) {
  const int row = block_index().x;
  const int adapter = job.batch.entries[job.batch.rows[row].entry].adapter;
  if (adapter < 0) return;
  const LowRankHeader header = reinterpret_cast<const LowRankHeader*>(job.words)[adapter];
  if (header.rank == 0) return;
  const auto* a = reinterpret_cast<const std::uint16_t*>(job.words + header.first_word);
  const std::size_t a_stride = padded_halves(job.in.width);
  const std::size_t b_stride = padded_halves(job.out.width);
  const std::uint16_t* b = a + header.rank * a_stride;
  float* const inner = shared_memory<float>();

  // The rank is even, so both halves of a warp have work or neither has.
  for (int index = thread_index() / kRunningSums; index < header.rank; index += kLowRankThreads / kRunningSums) {
    float sum = 0;
    for (int column = lane_index() % kRunningSums; column < job.in.width; column += kRunningSums) {
      sum = fma_rn(from_f16(a[index * a_stride + column]), job.in[row][column], sum);
    }
    const float total = total_of_sixteen(sum);
    if (lane_index() % kRunningSums == 0) inner[index] = total * header.scale;
  }
  sync_block();
  for (int column = thread_index(); column < job.out.width; column += kLowRankThreads) {
    float sum = job.out[row][column];
    for (int index = 0; index < header.rank; ++index) {
      sum = fma_rn(from_f16(b[index * b_stride + column]), inner[index], sum);
    }
    job.out[row][column] = sum;
  }
}

}  // namespace

void add_low_rank(Stream stream, const LowRankRows& job) {
  launch(low_rank_kernel, {{job.out.count}, kLowRankThreads, sizeof(float) * kMostRank}, stream, job);
}

}  // namespace quire::cuda
