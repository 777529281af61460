#pragma once

// Brings a segment's keys and values to shared memory as halves, a chunk of 64 dimensions at a time. Each of a block's
// four warps brings 32 slots. Halves are copied asynchronously; codes are scaled on their way through registers.
// Dimensions past the last are zeros, and so are the values of slots that no query sees, which may hold NaN.

#include "backend/cuda/kernels/kv_elements.cuh"
#include "backend/cuda/kernels/segments.cuh"

namespace quire::cuda {

inline constexpr int kChunkDims = 64;
inline constexpr int kChunkPages = kShortSegment / kPageTokens;

/// A chunk's 32 slots, in units of 8 halves. Units are swizzled, so that the 8 rows of a matrix lie in different banks.
struct ChunkPage {
  static constexpr int kUnits = kChunkDims * kPageTokens / 8;

  uint4 units[kUnits];

  /// As a tile's keys lie: 8 slots of one dimension.
  QUIRE_DEVICE uint4* by_dim(int dim, int unit) { return &units[4 * dim + (unit ^ (dim >> 1 & 3))]; }

  /// As values and latent rows lie: 8 dimensions of one slot.
  QUIRE_DEVICE uint4* by_slot(int slot, int unit) { return &units[8 * slot + (unit ^ (slot & 7))]; }
};

using Chunk = ChunkPage[kChunkPages];

/// A segment, with what `locate` gave for the slot that has this thread's number.
struct OpenSegment {
  Segment segment;
  const std::byte* place = nullptr;
};

QUIRE_DEVICE void store_unit(uint4* to, const Elements<8>& elements, bool is_inside) {
  const auto pair = [&](int at) { return is_inside ? to_finite_f16_pair(elements[at], elements[at + 1]) : 0; };
  store(to, uint4{pair(0), pair(2), pair(4), pair(6)});
}

inline constexpr int kLaneUnits = ChunkPage::kUnits / kWarpLanes;

template <int kBits>
QUIRE_DEVICE void load_tile_keys(ChunkPage& page, const KvFormat& format, const std::byte* tile, int first_dim) {
  const int unit = lane_index() % 4;
  const int own = lane_index() / 4;
  const int rounds = (format.dims() - first_dim) / 8;
  if constexpr (kBits == 16) {
    const std::byte* from = tile + first_dim * kPageTokens * 2 + lane_index() * sizeof(uint4);
#pragma unroll
    for (int round = 0; round < kLaneUnits; ++round) {
      copy_async(page.by_dim(own, unit) + round * kWarpLanes, from + round * kWarpLanes * sizeof(uint4),
                 round < rounds);
    }
  } else {
    const TileReader<kBits> reader(tile, format.head_dim);
#pragma unroll 2
    for (int round = 0; round < kLaneUnits; round += 2) {
      // Past the last dimension it reads the first again, so that no read waits for a branch.
      const int dim = round < rounds ? first_dim + 8 * round + own : 0;
      const Elements<8> scales = reader.template key_scales<8>(dim, 8 * unit);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Elements<8> keys = reader.template keys<8>(dim + 8 * half, 8 * unit);
#pragma unroll
        for (int at = 0; at < 8; ++at) keys[at] *= scales[at];
        store_unit(page.by_dim(own, unit) + (round + half) * kWarpLanes, keys, round < rounds);
      }
    }
  }
}

template <int kBits, bool kIsLatent>
QUIRE_DEVICE void load_slots(ChunkPage& page, const AttentionInputs& inputs, const OpenSegment& open, int first_dim) {
  const int dims = inputs.queries.dims;
  const int unit = lane_index() % 8;
  const bool has_dims = first_dim + 8 * unit < dims;
  const int dim = has_dims ? first_dim + 8 * unit : 0;
  const int first_slot = warp_index() * kPageTokens;
  const Slots seen{open.segment.slots.begin - first_slot, open.segment.slots.end - first_slot};
  // Unrolled whole, it would keep each round's addresses in registers from one segment to the next.
#pragma unroll 4
  for (int round = 0; round < kLaneUnits; ++round) {
    const int own = 4 * round + lane_index() / 8;
    const bool is_inside = has_dims && seen.contains(own);
    uint4* to = page.by_slot(own, unit);
    if constexpr (kIsLatent) {
      const auto address = shuffle(reinterpret_cast<std::uint64_t>(open.place), smaller(own, seen.end - 1));
      const auto* row = reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
      if constexpr (kBits == 16) {
        copy_async(to, row + 2 * dim, is_inside);
      } else {
        store_unit(to, read_row<kBits, 8>(row, dims, dim), is_inside);
      }
    } else if constexpr (kBits == 16) {
      copy_async(to, open.place + ((kPageTokens + own) * dims + dim) * 2, is_inside);
    } else {
      const TileReader<kBits> reader(open.place, inputs.tile.head_dim);
      Elements<8> values = reader.template values<8>(own, dim);
      const float scale = reader.value_scale(own, dim);
#pragma unroll
      for (float& value : values) value *= scale;
      store_unit(to, values, is_inside);
    }
  }
}

/// Starts to bring this warp's part of a chunk, unless no query sees any of it.
template <bool kIsLatent, bool kIsQuantized, bool kIsKey>
QUIRE_DEVICE void load_chunk(Chunk& chunk, const AttentionInputs& inputs, const OpenSegment& open, int first_dim) {
  if (!open.segment.slots.reach_page(warp_index())) return;
  const auto load_at = [&](auto bits) {
    if constexpr (kIsKey && !kIsLatent) {
      load_tile_keys<bits.value>(chunk[warp_index()], inputs.tile, open.place, first_dim);
    } else {
      load_slots<bits.value, kIsLatent>(chunk[warp_index()], inputs, open, first_dim);
    }
  };
  if constexpr (!kIsQuantized) {
    load_at(std::integral_constant<int, 16>());
  } else if (inputs.bits() == 8) {
    load_at(std::integral_constant<int, 8>());
  } else {
    load_at(std::integral_constant<int, 4>());
  }
}

}  // namespace quire::cuda
