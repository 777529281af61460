// One row's update by an adapter. A product with a row of A keeps 16 sums, and each output is a chain of FMAs over the
// rank.

#include "backend/low_rank.h"

#include <array>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/low_rank.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

constexpr std::size_t kHalfBytes = 2;

/// Multiplies the input by `kRankStep` rows of A, and prefetches as many bytes after them.
HWY_INLINE void shrink(const LowRankJob& job, const std::byte* rows, std::size_t row_bytes, float* inner) {
  LaneSums sums[kRankStep];
  const std::byte* upcoming = rows + kRankStep * row_bytes;
  for (int column = 0; column < job.inputs; column += LaneSums::kCount, upcoming += 2 * kLineBytes) {
    prefetch(upcoming);
    prefetch(upcoming + kLineBytes);
    for (int vector = 0; vector < LaneSums::kVectors; ++vector) {
      const int at = column + vector * kLanes;
      const Floats values = load(job.in + at);
      for (int row = 0; row < kRankStep; ++row) {
        Floats& sum = sums[row].vectors[vector];
        sum = fma(load_f16(rows + row * row_bytes + at * kHalfBytes), values, sum);
      }
    }
  }
  for (int row = 0; row < kRankStep; ++row) inner[row] = sums[row].total() * job.scale;
}

/// Adds `kRankStep` rows of B to the output, and prefetches likewise.
HWY_INLINE void expand(const LowRankJob& job, const std::byte* rows, std::size_t row_bytes, const float* inner) {
  Floats factors[kRankStep];
  for (int row = 0; row < kRankStep; ++row) factors[row] = splat(inner[row]);
  const std::byte* upcoming = rows + kRankStep * row_bytes;
  for (int at = 0; at < job.outputs; at += kLanes) {
    for (int line = 0; line < kRankStep * kLanes * static_cast<int>(kHalfBytes); line += kLineBytes) {
      prefetch(upcoming + at * kRankStep * kHalfBytes + line);
    }
    Floats sum = load_some(job.out + at, job.outputs - at);
    for (int row = 0; row < kRankStep; ++row) {
      sum = fma(load_f16(rows + row * row_bytes + at * kHalfBytes), factors[row], sum);
    }
    store_some(sum, job.out + at, job.outputs - at);
  }
}

}  // namespace

void add_low_rank(const LowRankJob& job) {
  const std::size_t a_bytes = padded_width(job.inputs) * kHalfBytes;
  const std::size_t b_bytes = padded_width(job.outputs) * kHalfBytes;
  const std::byte* b = job.weights + job.rank * a_bytes;
  std::array<float, kMostRank> inner;
  for (int row = 0; row < job.rank; row += kRankStep) shrink(job, job.weights + row * a_bytes, a_bytes, &inner[row]);
  for (int row = 0; row < job.rank; row += kRankStep) expand(job, b + row * b_bytes, b_bytes, &inner[row]);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
