// Attention over one segment. A score is one chain of FMAs over the dimensions, and an output one chain over the slots
// that its query may see. So neither depends on which queries share a pass.

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/attend.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

using Slots = SegmentJob::Slots;
using SlotFloats = float[kSegmentTokens];

constexpr float kUnseen = -std::numeric_limits<float>::infinity();

/// Queries in a register tile.
constexpr int kTileQueries = 6;

/// A job, with its scratch memory cut up. Its tiles have 16 or 8 bits.
struct Segment {
  const SegmentJob& job;
  KvFormat format;
  std::array<const std::byte*, kSegmentPages> tiles;
  SlotFloats* weights;       ///< [queries]: scores, and then their exponentials.
  SlotFloats* value_scales;  ///< [groups]
};

/// Vectors across a tile of `queries`, as the registers allow.
constexpr int vectors_for(int queries) {
  return kRegisters == 32 || queries <= 2 ? 4 : 2;
}

template <int kQueries, int kVectors>
HWY_INLINE void accumulate(const Floats (&vectors)[kVectors], const float* factors, std::ptrdiff_t factor_stride,
                           Floats (&sums)[kQueries][kVectors]) {
  for (int query = 0; query < kQueries; ++query) {
    const Floats factor = splat(factors[query * factor_stride]);
    for (int vector = 0; vector < kVectors; ++vector) {
      sums[query][vector] = fma(vectors[vector], factor, sums[query][vector]);
    }
  }
}

/// Scores every slot of a page, seen or not. It also prefetches the page's values.
template <int kBytes, int kQueries>
HWY_NOINLINE void score_page(const Segment& segment, int page, int first_query, int queries) {
  if constexpr (kQueries > 1) {
    if (queries < kQueries) return score_page<kBytes, kQueries - 1>(segment, page, first_query, queries);
  }
  constexpr int kVectors = std::min(vectors_for(kQueries), kPageTokens / kLanes);
  const int dims = segment.format.dims();
  const int run = kBytes == 1 ? segment.format.group_dims() : dims;
  const std::size_t to_values = segment.format.values_offset();
  const float* query = segment.job.query + first_query * dims;

  for (int slot = 0; slot < kPageTokens; slot += kVectors * kLanes) {
    Floats sums[kQueries][kVectors];
    for (auto& row : sums) {
      for (Floats& sum : row) sum = hn::Zero(kFloats);
    }
    const std::byte* stored = segment.tiles[page] + slot * kBytes;
    const std::byte* stored_scales = segment.tiles[page] + segment.format.scales_offset() + slot * 2;
    for (int start = 0; start < dims; start += run, stored_scales += kPageTokens * 2) {
      Floats scales[kVectors];
      for (int vector = 0; kBytes == 1 && vector < kVectors; ++vector) {
        scales[vector] = load_f16(stored_scales + vector * kLanes * 2);
      }
      for (int dim = start; dim < start + run; ++dim, stored += kPageTokens * kBytes) {
        prefetch(stored + to_values);
        Floats keys[kVectors];
        for (int vector = 0; vector < kVectors; ++vector) {
          const std::byte* from = stored + vector * kLanes * kBytes;
          keys[vector] = kBytes == 1 ? hn::Mul(load_i8(from), scales[vector]) : load_f16(from);
        }
        accumulate(keys, query + dim, dims, sums);
      }
    }
    for (int row = 0; row < kQueries; ++row) {
      float* scores = segment.weights[first_query + row] + page * kPageTokens + slot;
      for (int vector = 0; vector < kVectors; ++vector) store(sums[row][vector], scores + vector * kLanes);
    }
  }
}

/// Turns one query's scores into weights, and records their highest score and their sum.
void weigh(float* scores, Slots seen, float* highest_then_sum) {
  const int begin = seen.begin - seen.begin % LaneSums::kCount;
  const int end = round_up(seen.end, LaneSums::kCount);
  std::fill(scores + begin, scores + seen.begin, kUnseen);
  std::fill(scores + seen.end, scores + end, kUnseen);

  Floats highs = splat(kUnseen);
  for (int slot = begin; slot < end; slot += kLanes) highs = hn::Max(highs, load(scores + slot));
  const float highest = largest_lane(highs);

  LaneSums sums;
  for (int slot = begin; slot < end; slot += LaneSums::kCount) {
    for (int vector = 0; vector < LaneSums::kVectors; ++vector) {
      float* at = scores + slot + vector * kLanes;
      const Floats weights = exp(hn::Sub(load(at), splat(highest)));
      store(weights, at);
      sums.vectors[vector] = hn::Add(sums.vectors[vector], weights);
    }
  }
  highest_then_sum[0] = highest;
  highest_then_sum[1] = sums.total();
}

/// Adds weighted values to some dimensions of the queries' partials. It also prefetches the next segment's keys.
template <int kBytes, int kQueries, int kVectors>
HWY_INLINE void add_value_dims(const Segment& segment, Slots slots, int first_query, int dim) {
  const int stride = partial_floats(segment.format);
  const int slot_bytes = segment.format.dims() * kBytes;
  float* out = segment.job.partials + first_query * stride + dim;
  Floats sums[kQueries][kVectors];
  int groups[kVectors];
  for (int vector = 0; vector < kVectors; ++vector) {
    for (int row = 0; row < kQueries; ++row) sums[row][vector] = load(out + row * stride + vector * kLanes);
    groups[vector] = (dim + vector * kLanes) / segment.format.group_dims();
  }

  for (int slot = slots.begin; slot < slots.end;) {
    const int page = slot / kPageTokens;
    const std::size_t within = slot % kPageTokens * slot_bytes + dim * kBytes;
    const std::byte* stored = segment.tiles[page] + segment.format.values_offset() + within;
    const std::byte* upcoming = segment.job.next_tiles[page] ? segment.job.next_tiles[page] + within : stored;
    for (const int end = std::min(slots.end, (page + 1) * kPageTokens); slot < end; ++slot) {
      for (int line = 0; line < kVectors * kLanes * kBytes; line += 64) prefetch(upcoming + line);
      Floats values[kVectors];
      for (int vector = 0; vector < kVectors; ++vector) {
        const std::byte* from = stored + vector * kLanes * kBytes;
        if constexpr (kBytes == 1) {
          const int group = groups[vector - vector % (16 / kLanes)];
          values[vector] = hn::Mul(load_i8(from), splat(segment.value_scales[group][slot]));
        } else {
          values[vector] = load_f16(from);
        }
      }
      accumulate(values, segment.weights[first_query] + slot, kSegmentTokens, sums);
      stored += slot_bytes;
      upcoming += slot_bytes;
    }
  }

  for (int vector = 0; vector < kVectors; ++vector) {
    for (int row = 0; row < kQueries; ++row) store(sums[row][vector], out + row * stride + vector * kLanes);
  }
}

template <int kBytes, int kQueries>
HWY_NOINLINE void add_values(const Segment& segment, Slots slots, int first_query, int queries) {
  if constexpr (kQueries > 1) {
    if (queries < kQueries) return add_values<kBytes, kQueries - 1>(segment, slots, first_query, queries);
  }
  if (slots.begin >= slots.end) return;
  constexpr int kVectors = vectors_for(kQueries);
  int dim = 0;
  for (; dim + kVectors * kLanes <= segment.format.dims(); dim += kVectors * kLanes) {
    add_value_dims<kBytes, kQueries, kVectors>(segment, slots, first_query, dim);
  }
  if constexpr (kVectors * kLanes > 16) {
    for (; dim < segment.format.dims(); dim += kLanes) {
      add_value_dims<kBytes, kQueries, 1>(segment, slots, first_query, dim);
    }
  }
}

/// The slots that any of some queries sees.
Slots seen_by_any(const SegmentJob& job, int first, int count) {
  Slots any{kSegmentTokens, 0};
  for (int query = first; query < first + count; ++query) {
    const Slots seen = job.visible[query];
    if (seen.begin < seen.end) any = {std::min(any.begin, seen.begin), std::max(any.end, seen.end)};
  }
  return any;
}

template <int kBytes>
void attend_tile(const Segment& segment, int first, int count) {
  const SegmentJob& job = segment.job;
  const Slots any = seen_by_any(job, first, count);
  for (int page = any.begin / kPageTokens; page * kPageTokens < any.end; ++page) {
    score_page<kBytes, kTileQueries>(segment, page, first, count);
  }

  Slots all = any;
  for (int query = first; query < first + count; ++query) {
    const Slots seen = job.visible[query];
    float* partial = job.partials + query * partial_floats(job.format);
    std::fill_n(partial, partial_floats(job.format), 0.0F);
    if (seen.begin < seen.end) weigh(segment.weights[query], seen, partial + job.format.dims());
    all = {std::max(all.begin, seen.begin), std::min(all.end, seen.end)};
  }

  // Only the slots that all of the queries see are shared. A value that a query may not see is never multiplied for
  // it, not even by zero.
  if (all.begin >= all.end) all = {0, 0};
  for (int query = first; query < first + count; ++query) {
    add_values<kBytes, 1>(segment, {job.visible[query].begin, all.begin}, query, 1);
  }
  add_values<kBytes, kTileQueries>(segment, all, first, count);
  for (int query = first; query < first + count; ++query) {
    add_values<kBytes, 1>(segment, {std::max(all.end, job.visible[query].begin), job.visible[query].end}, query, 1);
  }
}

/// Spreads a 4-bit tile's codes to one a byte, in scratch memory that stays in the cache. Each code moves to the top of
/// its byte, which keeps its sign; the stored scales allow for that.
void widen_tile(const KvFormat& format, const std::byte* tile, std::byte* wide) {
  const auto word = [&](std::size_t at) {
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, tile + at, sizeof bytes);
    return bytes;
  };
  const auto put = [&](std::size_t at, std::uint64_t bytes) { std::memcpy(wide + at, &bytes, sizeof bytes); };
  constexpr std::uint64_t kEachByte = 0x0101010101010101U;

  const std::size_t quarter = format.dims() / 4 * kPageTokens;
  for (std::size_t at = 0; at < quarter; at += 8) {
    const std::uint64_t first = word(at);
    const std::uint64_t second = word(quarter + at);
    const std::uint64_t high = word(2 * quarter + at);
    put(at, (first << 2 & 0x3C * kEachByte) | (high << 6 & 0xC0 * kEachByte));
    put(quarter + at, (second << 2 & 0x3C * kEachByte) | (high << 4 & 0xC0 * kEachByte));
    put(2 * quarter + at, (first >> 2 & 0x3C * kEachByte) | (high << 2 & 0xC0 * kEachByte));
    put(3 * quarter + at, (second >> 2 & 0x3C * kEachByte) | (high & 0xC0 * kEachByte));
  }
  const std::size_t half = format.dims() / 2;
  for (std::size_t row = 0; row < kPageTokens * half; row += half) {
    for (std::size_t dim = 0; dim < half; dim += 8) {
      const std::uint64_t both = word(3 * quarter + row + dim);
      put(4 * quarter + 2 * row + dim, both << 4 & 0xF0 * kEachByte);
      put(4 * quarter + 2 * row + half + dim, both & 0xF0 * kEachByte);
    }
  }
  std::memcpy(wide + 8 * quarter, tile + format.scales_offset(), format.tile_bytes() - format.scales_offset());
}

/// Gives the quantised pages a byte for each code, and their values' scales as floats.
void open_quantized(Segment& segment) {
  const SegmentJob& job = segment.job;
  const int groups = job.format.groups();
  segment.format.bits = 8;
  const Slots any = seen_by_any(job, 0, job.queries);
  for (int page = any.begin / kPageTokens; page * kPageTokens < any.end; ++page) {
    if (job.format.bits == 4) {
      std::byte* wide =
          reinterpret_cast<std::byte*>(segment.value_scales + groups) + page * segment.format.tile_bytes();
      widen_tile(job.format, job.tiles[page], wide);
      segment.tiles[page] = wide;
    }
    const std::byte* stored = segment.tiles[page] + segment.format.scales_offset() + groups * kPageTokens * 2;
    for (int row = 0; row < groups; ++row) {
      for (int slot = 0; slot < kPageTokens; slot += kLanes, stored += kLanes * 2) {
        store(load_f16(stored), segment.value_scales[row] + page * kPageTokens + slot);
      }
    }
    if (job.next_tiles[page] == nullptr) continue;
    for (std::size_t at = job.format.scales_offset(); at < job.format.tile_bytes(); at += 64) {
      prefetch(job.next_tiles[page] + at);
    }
  }
}

}  // namespace

void attend_segment(const SegmentJob& job) {
  auto* rows = reinterpret_cast<SlotFloats*>(job.scratch);
  Segment segment{job, job.format, job.tiles, rows, rows + kSegmentQueries};
  if (job.format.bits != 16) open_quantized(segment);
  for (int first = 0, tiles = divide_up(job.queries, kTileQueries); first < job.queries; --tiles) {
    const int count = divide_up(job.queries - first, tiles);
    (job.format.bits == 16 ? attend_tile<2> : attend_tile<1>)(segment, first, count);
    first += count;
  }
}

void merge_partial(const float* partial, int dims, float* total) {
  if (partial[dims + 1] == 0) return;
  const float highest = std::max(total[dims], partial[dims]);
  const float old_factor = exp(total[dims] - highest);
  const float new_factor = exp(partial[dims] - highest);
  for (int dim = 0; dim < dims; dim += kLanes) {
    store(fma(load(partial + dim), splat(new_factor), hn::Mul(load(total + dim), splat(old_factor))), total + dim);
  }
  total[dims] = highest;
  total[dims + 1] = total[dims + 1] * old_factor + partial[dims + 1] * new_factor;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
