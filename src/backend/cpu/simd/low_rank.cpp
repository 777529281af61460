// Updates by an adapter. A product with a row of A keeps 16 sums, and each output is a chain of FMAs over the
// rank.

#include "backend/low_rank.h"

#include <span>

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

/// As many as have room for their sums in the registers.
constexpr int kLowRankRows = LaneSums::kVectors == 1 ? 4 : 1;

/// A few rows of a job, and the products of each with A.
template <int kRows>
struct LowRankTile {
  const float* in[kRows];
  float* out[kRows];
  float inner[kRows][kMostRank];
};

/// Multiplies the inputs by `kRankStep` rows of A from `first` on, and prefetches as many bytes after those.
template <int kRows>
HWY_INLINE void shrink(const LowRankJob& job, int first, LowRankTile<kRows>& tile) {
  const std::size_t row_bytes = padded_width(job.inputs) * kHalfBytes;
  const std::byte* weights = job.weights + first * row_bytes;
  const std::byte* upcoming = weights + kRankStep * row_bytes;
  LaneSums sums[kRows][kRankStep];
  for (int column = 0; column < job.inputs; column += LaneSums::kCount, upcoming += 2 * kLineBytes) {
    prefetch(upcoming);
    prefetch(upcoming + kLineBytes);
    for (int vector = 0; vector < LaneSums::kVectors; ++vector) {
      const int at = column + vector * kLanes;
      Floats values[kRows];
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) values[row] = load(tile.in[row] + at);
      HWY_UNROLL(4)
      for (int rank = 0; rank < kRankStep; ++rank) {
        const Floats weight = load_f16(weights + rank * row_bytes + at * kHalfBytes);
        HWY_UNROLL(4)
        for (int row = 0; row < kRows; ++row) {
          sums[row][rank].vectors[vector] = fma(weight, values[row], sums[row][rank].vectors[vector]);
        }
      }
    }
  }
  HWY_UNROLL(4)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(4)
    for (int rank = 0; rank < kRankStep; ++rank) tile.inner[row][first + rank] = sums[row][rank].total() * job.scale;
  }
}

/// Adds `kRankStep` rows of B to the outputs, and prefetches likewise.
template <int kRows>
HWY_INLINE void expand(const LowRankJob& job, int first, const LowRankTile<kRows>& tile) {
  const std::size_t row_bytes = padded_width(job.outputs) * kHalfBytes;
  const std::byte* weights = job.weights + job.rank * padded_width(job.inputs) * kHalfBytes + first * row_bytes;
  const std::byte* upcoming = weights + kRankStep * row_bytes;
  Floats factors[kRows][kRankStep];
  HWY_UNROLL(16)
  for (int at = 0; at < kRows * kRankStep; ++at) {
    factors[at / kRankStep][at % kRankStep] = splat(tile.inner[at / kRankStep][first + at % kRankStep]);
  }
  const int outputs = job.outputs;
  for (int at = 0; at < outputs; at += kLanes) {
    for (int line = 0; line < kRankStep * kLanes * static_cast<int>(kHalfBytes); line += kLineBytes) {
      prefetch(upcoming + at * kRankStep * kHalfBytes + line);
    }
    Floats columns[kRankStep];
    HWY_UNROLL(4)
    for (int rank = 0; rank < kRankStep; ++rank) columns[rank] = load_f16(weights + rank * row_bytes + at * kHalfBytes);
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      Floats sum = load_some(tile.out[row] + at, outputs - at);
      HWY_UNROLL(4)
      for (int rank = 0; rank < kRankStep; ++rank) sum = fma(columns[rank], factors[row][rank], sum);
      store_some(sum, tile.out[row] + at, outputs - at);
    }
  }
}

/// In tiles of `kRows`, and what is left over in smaller ones.
template <int kRows>
void update_rows(const LowRankJob& job, std::span<const int> rows) {
  for (; rows.size() >= kRows; rows = rows.subspan(kRows)) {
    LowRankTile<kRows> tile;
    for (int row = 0; row < kRows; ++row) {
      tile.in[row] = job.in + rows[row] * job.in_stride;
      tile.out[row] = job.out + rows[row] * job.out_stride;
    }
    for (int first = 0; first < job.rank; first += kRankStep) shrink(job, first, tile);
    for (int first = 0; first < job.rank; first += kRankStep) expand(job, first, tile);
  }
  if constexpr (kRows > 1) update_rows<kRows / 2>(job, rows);
}

}  // namespace

void add_low_rank(const LowRankJob& job) {
  update_rows<kLowRankRows>(job, job.rows);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
