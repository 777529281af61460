// Attention over one segment. A score is one chain of FMAs over the dimensions, and an output one chain over the slots
// that its query may see. So neither depends on which queries share a pass.

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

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

/// A job, with its scratch memory cut up. Its tiles have 16 or 8 bits.
struct Segment {
  const SegmentJob& job;
  KvFormat format;
  std::array<const std::byte*, kSegmentPages> tiles;
  SlotFloats* weights;  ///< For each query of the current tile: scores, and then their exponentials.
  SlotFloats* scaled;   ///< The same weights, times the scales of one group of the values.
};

/// Vectors across a tile of `queries`, as the registers allow.
constexpr int vectors_for(int queries) {
  return kRegisters == 32 || queries <= 3 ? 4 : 2;
}

/// Adds consecutive stored elements, times a factor for each query. Codes are taken as they are, without their scales.
template <int kBytes, int kQueries, int kVectors>
HWY_INLINE void accumulate(const std::byte* stored, const float* factors, std::ptrdiff_t factor_stride,
                           Floats (&sums)[kQueries][kVectors]) {
  const auto element = [&](int vector) HWY_ATTR {
    const std::byte* from = stored + vector * kLanes * kBytes;
    return kBytes == 1 ? load_i8(from) : load_f16(from);
  };
  // The fewer of the two stay in registers, while the others stream past.
  if constexpr (kQueries < kVectors) {
    Floats held[kQueries];
    for (int query = 0; query < kQueries; ++query) held[query] = splat(factors[query * factor_stride]);
    for (int vector = 0; vector < kVectors; ++vector) {
      const Floats values = element(vector);
      for (int query = 0; query < kQueries; ++query) {
        sums[query][vector] = fma(values, held[query], sums[query][vector]);
      }
    }
  } else {
    Floats held[kVectors];
    for (int vector = 0; vector < kVectors; ++vector) held[vector] = element(vector);
    for (int query = 0; query < kQueries; ++query) {
      const Floats factor = splat(factors[query * factor_stride]);
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[query][vector] = fma(held[vector], factor, sums[query][vector]);
      }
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
    const std::byte* stored = segment.tiles[page] + slot * kBytes;
    const std::byte* scales = segment.tiles[page] + segment.format.scales_offset() + slot * 2;
    for (int start = 0; start < dims; start += run, scales += kPageTokens * 2) {
      Floats sums[kQueries][kVectors];
      for (auto& row : sums) {
        for (Floats& sum : row) sum = hn::Zero(kFloats);
      }
#pragma GCC unroll 2
      for (int dim = start; dim < start + run; ++dim, stored += kPageTokens * kBytes) {
        prefetch(stored + to_values);
        accumulate<kBytes>(stored, query + dim, dims, sums);
      }
      for (int vector = 0; vector < kVectors; ++vector) {
        for (int row = 0; row < kQueries; ++row) {
          float* scores = segment.weights[row] + page * kPageTokens + slot + vector * kLanes;
          if constexpr (kBytes == 1) {
            const Floats earlier = start == 0 ? hn::Zero(kFloats) : load(scores);
            sums[row][vector] = fma(sums[row][vector], load_f16(scales + vector * kLanes * 2), earlier);
          }
          store(sums[row][vector], scores);
        }
      }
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

/// Some dimensions of the values, and the weights to add them to some queries' partials with.
struct ValuePass {
  int first_dim = 0;
  int end_dim = 0;
  const SlotFloats* weights = nullptr;  ///< [queries]
  float* partials = nullptr;            ///< [queries]
};

/// It also prefetches the next segment's keys.
template <int kBytes, int kQueries, int kVectors>
HWY_INLINE void add_value_dims(const Segment& segment, const ValuePass& pass, Slots slots, int dim) {
  const int stride = partial_floats(segment.format);
  const int slot_bytes = segment.format.dims() * kBytes;
  float* out = pass.partials + dim;
  Floats sums[kQueries][kVectors];
  for (int vector = 0; vector < kVectors; ++vector) {
    for (int row = 0; row < kQueries; ++row) sums[row][vector] = load(out + row * stride + vector * kLanes);
  }

  for (int slot = slots.begin; slot < slots.end;) {
    const int page = slot / kPageTokens;
    const std::size_t within = slot % kPageTokens * slot_bytes + dim * kBytes;
    const std::byte* stored = segment.tiles[page] + segment.format.values_offset() + within;
    const std::byte* upcoming = segment.job.next_tiles[page] ? segment.job.next_tiles[page] + within : stored;
    const int end = std::min(slots.end, (page + 1) * kPageTokens);
    for (; slot < end; ++slot, stored += slot_bytes, upcoming += slot_bytes) {
      for (int line = 0; line < kVectors * kLanes * kBytes; line += 64) prefetch(upcoming + line);
      accumulate<kBytes>(stored, pass.weights[0] + slot, kSegmentTokens, sums);
    }
  }

  for (int vector = 0; vector < kVectors; ++vector) {
    for (int row = 0; row < kQueries; ++row) store(sums[row][vector], out + row * stride + vector * kLanes);
  }
}

template <int kBytes, int kQueries>
HWY_NOINLINE void add_values(const Segment& segment, const ValuePass& pass, Slots slots, int queries) {
  if constexpr (kQueries > 1) {
    if (queries < kQueries) return add_values<kBytes, kQueries - 1>(segment, pass, slots, queries);
  }
  if (slots.begin >= slots.end) return;
  constexpr int kVectors = std::min(vectors_for(kQueries), 32 * kBytes / kLanes);
  int dim = pass.first_dim;
  for (; dim + kVectors * kLanes <= pass.end_dim; dim += kVectors * kLanes) {
    add_value_dims<kBytes, kQueries, kVectors>(segment, pass, slots, dim);
  }
  if constexpr (kVectors * kLanes > 16) {
    for (; dim < pass.end_dim; dim += kLanes) add_value_dims<kBytes, kQueries, 1>(segment, pass, slots, dim);
  }
}

/// Only the slots that all of the queries see share a pass. A value that a query may not see is never multiplied for
/// it, not even by zero.
template <int kBytes>
void add_visible_values(const Segment& segment, const ValuePass& pass, std::span<const Slots> visible) {
  Slots all{0, kSegmentTokens};
  for (const Slots seen : visible) all = {std::max(all.begin, seen.begin), std::min(all.end, seen.end)};
  if (all.begin >= all.end) all = {0, 0};
  const auto alone = [&](std::size_t query) {
    return ValuePass{pass.first_dim, pass.end_dim, pass.weights + query,
                     pass.partials + query * partial_floats(segment.format)};
  };
  for (std::size_t query = 0; query < visible.size(); ++query) {
    add_values<kBytes, 1>(segment, alone(query), {visible[query].begin, all.begin}, 1);
  }
  add_values<kBytes, kTileQueries>(segment, pass, all, static_cast<int>(visible.size()));
  for (std::size_t query = 0; query < visible.size(); ++query) {
    add_values<kBytes, 1>(segment, alone(query), {std::max(all.end, visible[query].begin), visible[query].end}, 1);
  }
}

/// Scaling the weights takes far fewer multiplications than scaling the values would.
void scale_weights(const Segment& segment, int group, Slots slots, int queries) {
  const std::size_t offset = segment.format.scales_offset() + (segment.format.groups() + group) * kPageTokens * 2;
  for (int slot = slots.begin - slots.begin % kLanes; slot < slots.end; slot += kLanes) {
    const Floats scales = load_f16(segment.tiles[slot / kPageTokens] + offset + slot % kPageTokens * 2);
    for (int query = 0; query < queries; ++query) {
      store(hn::Mul(load(segment.weights[query] + slot), scales), segment.scaled[query] + slot);
    }
  }
}

/// The slots that any of some queries sees.
Slots seen_by_any(std::span<const Slots> visible) {
  Slots any{kSegmentTokens, 0};
  for (const Slots seen : visible) {
    if (seen.begin < seen.end) any = {std::min(any.begin, seen.begin), std::max(any.end, seen.end)};
  }
  return any;
}

template <int kBytes>
void attend_tile(const Segment& segment, int first, int count) {
  const KvFormat& format = segment.format;
  const std::span<const Slots> visible = std::span(segment.job.visible).subspan(first, count);
  const Slots any = seen_by_any(visible);
  for (int page = any.begin / kPageTokens; page * kPageTokens < any.end; ++page) {
    score_page<kBytes, kTileQueries>(segment, page, first, count);
  }

  float* partials = segment.job.partials + first * partial_floats(format);
  std::fill_n(partials, count * partial_floats(format), 0.0F);
  for (int query = 0; query < count; ++query) {
    if (visible[query].begin >= visible[query].end) continue;
    weigh(segment.weights[query], visible[query], partials + query * partial_floats(format) + format.dims());
  }

  if constexpr (kBytes == 2) {
    add_visible_values<kBytes>(segment, {0, format.dims(), segment.weights, partials}, visible);
  }
  for (int group = 0; group < format.groups(); ++group) {
    scale_weights(segment, group, any, count);
    const int dim = group * format.group_dims();
    add_visible_values<kBytes>(segment, {dim, dim + format.group_dims(), segment.scaled, partials}, visible);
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

/// Gives the quantised pages a byte for each code, and prefetches the next segment's scales.
void open_quantized(Segment& segment) {
  const SegmentJob& job = segment.job;
  segment.format.bits = 8;
  const Slots any = seen_by_any(std::span(job.visible).first(job.queries));
  for (int page = any.begin / kPageTokens; page * kPageTokens < any.end; ++page) {
    if (job.format.bits == 4) {
      std::byte* wide =
          reinterpret_cast<std::byte*>(segment.scaled + kTileQueries) + page * segment.format.tile_bytes();
      widen_tile(job.format, job.tiles[page], wide);
      segment.tiles[page] = wide;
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
  Segment segment{job, job.format, job.tiles, rows, rows + kTileQueries};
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
