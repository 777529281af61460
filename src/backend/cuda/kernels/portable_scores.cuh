#pragma once

// A segment's scores, with the CPU's bits: each is one chain of FMAs over the dimensions. A thread runs the chains of
// a few keys and queries side by side.

#include "backend/cuda/kernels/kv_elements.cuh"
#include "backend/cuda/kernels/segments.cuh"

namespace quire::cuda {

inline constexpr int kPortableThreads = 256;
inline constexpr int kMostPortableQueries = kPortableThreads / kRunningSums;

/// Up to so many queries each get threads of their own, which shortens a decode step's chains of dependent work.
inline constexpr int kFewQueries = 4;

struct alignas(16) Quad {
  float at[4];
};

/// A block's shared memory. The queries follow it, and then any totals.
template <int kKeys>
struct alignas(16) PortableTile {
  const std::byte* places[kKeys];  ///< From `locate`.
  float weights[kMostPortableQueries][kKeys];
  MergeFactors factors[kMostPortableQueries];
  float* merged[kMostPortableQueries];  ///< Where a query's totals go after this segment: here, or to a record.

  QUIRE_DEVICE float* queries() { return reinterpret_cast<float*>(this + 1); }
};

/// Starts to copy `count` queries, which `source(number)` finds.
template <typename Source>
QUIRE_DEVICE void copy_queries(float* to, int count, int dims, const Source& source) {
  for (int query = warp_index(); query < count; query += kPortableThreads / kWarpLanes) {
    const std::byte* from = source(query);
    for (int dim = 4 * lane_index(); dim < dims; dim += 4 * kWarpLanes) {
      copy_async(to + query * dims + dim, from + sizeof(float) * dim);
    }
  }
  commit_copies();
}

/// A thread takes 4 slots. Slots that are not seen, and queries past `count`, may get any score.
template <int kBits, int kQueries>
QUIRE_DEVICE void score_heads(PortableTile<kLongSegment>& tile, const KvFormat& format, Slots slots, int count) {
  constexpr int kQuads = kLongSegment / 4;
  constexpr int kAtOnce = (kQueries == 1 ? 16 : 8) / (kBits == 4 ? 2 : 1);  // Dimensions, as the registers allow.
  const int slot = thread_index() % kQuads * 4;
  const int first = thread_index() / kQuads * kQueries;
  if (first >= count || slot >= slots.end || slot + 4 <= slots.begin) return;
  const TileReader<kBits> reader(tile.places[slot], format.head_dim);
  const int dims = format.dims();
  const int run = kBits == 16 ? dims : format.group_dims();
  Quad scores[kQueries] = {};
  for (int start = 0; start < dims; start += run) {
    Quad sums[kQueries] = {};
#pragma unroll 1
    for (int block = start; block < start + run; block += kAtOnce) {
#pragma unroll
      for (int dim = block; dim < block + kAtOnce; dim += 4) {
        Quad queries[kQueries];
#pragma unroll
        for (int query = 0; query < kQueries; ++query) {
          queries[query] = load<Quad>(tile.queries() + (first + query) * dims + dim);
        }
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          const Elements<4> keys = reader.template keys<4>(dim + step, slot % kPageTokens);
#pragma unroll
          for (int at = 0; at < 4 * kQueries; ++at) {
            float& sum = sums[at / 4].at[at % 4];
            sum = fma_rn(keys[at % 4], queries[at / 4].at[step], sum);
          }
        }
      }
    }
    Elements<4> scales{};
    if constexpr (kBits != 16) scales = reader.template key_scales<4>(start, slot % kPageTokens);
#pragma unroll
    for (int at = 0; at < 4 * kQueries; ++at) {
      float& score = scores[at / 4].at[at % 4];
      score = kBits == 16 ? sums[at / 4].at[at % 4] : fma_rn(sums[at / 4].at[at % 4], scales[at % 4], score);
    }
  }
#pragma unroll
  for (int query = 0; query < kQueries; ++query) store(&tile.weights[first + query][slot], scores[query]);
}

/// A thread takes one latent row.
template <int kBits, int kQueries>
QUIRE_DEVICE void score_rows(PortableTile<kShortSegment>& tile, int dims, Slots slots, int count) {
  const int slot = thread_index() % kShortSegment;
  const int first = thread_index() / kShortSegment * kQueries;
  if (first >= count || slot >= slots.end) return;
  const std::byte* row = tile.places[slot];
  float sums[kQueries] = {};
#pragma unroll 2
  for (int dim = 0; dim < dims; dim += 8) {
    const Elements<8> keys = read_row<kBits, 8>(row, dims, dim);
#pragma unroll
    for (int at = 0; at < 2 * kQueries; ++at) {
      const auto part = load<Quad>(tile.queries() + (first + at / 2) * dims + dim + at % 2 * 4);
#pragma unroll
      for (int step = 0; step < 4; ++step) sums[at / 2] = fma_rn(keys[at % 2 * 4 + step], part.at[step], sums[at / 2]);
    }
  }
#pragma unroll
  for (int query = 0; query < kQueries; ++query) tile.weights[first + query][slot] = sums[query];
}

/// Leaves the scores of the tile's first `count` queries in its weights.
template <int kBits, int kKeys>
QUIRE_DEVICE void score_segment(PortableTile<kKeys>& tile, const AttentionInputs& inputs, Slots slots, int count) {
  if constexpr (kKeys == kLongSegment) {
    if (count <= kFewQueries) return score_heads<kBits, 1>(tile, inputs.tile, slots, count);
    score_heads<kBits, 4>(tile, inputs.tile, slots, count);
  } else {
    if (count <= kFewQueries) return score_rows<kBits, 2>(tile, inputs.queries.dims, slots, count);
    score_rows<kBits, 8>(tile, inputs.queries.dims, slots, count);
  }
}

}  // namespace quire::cuda
