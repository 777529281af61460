// Each warp takes one head, or one part of a latent row, of one token.

#include <limits>

#include "backend/cuda/kernels/step.cuh"
#include "backend/cuda/kernels/store_kv.h"
#include "backend/cuda/kernels/warp_head.cuh"

namespace quire::cuda {
namespace {

constexpr int kWarps = 4;

QUIRE_DEVICE int warp_item() {
  return block_index().x * kWarps + warp_index();
}

constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

QUIRE_DEVICE bool is_nan(float value) {
  return (bits_of(value) & 0x7FFFFFFF) > 0x7F800000;
}

/// What is too large becomes the largest half, as on the CPU. NaN stays, so that the request fails.
QUIRE_DEVICE std::uint16_t to_saturated_f16(float value) {
  return to_f16(at_least(-65504, at_most(65504, value)));
}

/// Even for NaN. Attention multiplies a head's value by zero for the queries that do not see it, so its key carries
/// the NaN instead.
QUIRE_DEVICE std::uint16_t to_finite_f16(float value) {
  return to_f16(max_number(min_number(value, 65504), -65504));
}

struct Quantized {
  std::uint8_t code = 0;
  std::uint16_t scale = 0;  ///< Finite.

  /// `spread_outliers` has carried any NaN to every element of the group, so one of them tells.
  QUIRE_DEVICE std::uint16_t scale_or_nan(float element) const { return is_nan(element) ? to_f16(element) : scale; }
};

/// As the CPU's `quantize_group`, for a group in each `size` lanes.
QUIRE_DEVICE Quantized quantize(float value, int size, int bits) {
  float high = max_number(value, 0);
  float depth = max_number(-value, 0);
#pragma unroll 1
  for (int apart = size / 2; apart > 0; apart /= 2) {
    high = max_number(high, shuffle_xor(high, apart));
    depth = max_number(depth, shuffle_xor(depth, apart));
  }
  const int lowest = -(1 << (bits - 1));
  const std::uint16_t scale = to_finite_f16((high > depth ? high : -depth) / -128);
  const float inverse = from_f16(scale) == 0 ? 0 : static_cast<float>(lowest) / (-128 * from_f16(scale));
  const auto code = static_cast<int>(bits_of(value * inverse + kRounder) - bits_of(kRounder));
  return {static_cast<std::uint8_t>(code < lowest ? lowest : code > ~lowest ? ~lowest : code), scale};
}

QUIRE_DEVICE void write_query(WarpHead& head, int dims, int element_bytes, std::byte* to) {
  head.for_each([&](int dim, float value) {
    if (dim >= dims) return;
    if (element_bytes == 4) return store(to + 4 * dim, value);
    // An infinite query must fail, as it does in floats.
    store(to + 2 * dim, to_saturated_f16(absolute(value) > std::numeric_limits<float>::max() ? kNotANumber : value));
  });
}

/// One slot of a tile's keys or of its values.
struct TileSlot {
  KvFormat format;
  std::byte* tile = nullptr;
  int slot = 0;
  bool is_key = false;

  /// The address of a key's or a value's `element` of `count`.
  QUIRE_DEVICE std::byte* at(int element, int count, int bytes = 1) const {
    if (is_key) return tile + (element * kPageTokens + slot) * bytes;
    return tile + format.values_offset() + (slot * count + element) * bytes;
  }

  QUIRE_DEVICE std::byte* scale(int group) const {
    return tile + format.scales_offset() + (((is_key ? 0 : format.groups()) + group) * kPageTokens + slot) * 2;
  }
};

QUIRE_DEVICE void pack_codes(const std::uint8_t* codes, const TileSlot& to) {
  const int dims = to.format.dims();
  if (to.format.bits == 8) {
    for (int dim = lane_index(); dim < dims; dim += kWarpLanes) store(to.at(dim, dims), codes[dim]);
    return;
  }
  const int half = dims / 2;
  for (int dim = lane_index(); dim < half; dim += kWarpLanes) {
    store<std::uint8_t>(to.at(dim, half), (codes[dim] & 0xF) | codes[half + dim] << 4);
  }
  const int quarter = dims / 4;
  for (int dim = lane_index(); to.is_key && dim < quarter; dim += kWarpLanes) {
    int high_bits = 0;
    for (int part = 0; part < 4; ++part) high_bits |= (codes[part * quarter + dim] >> 4 & 3) << 2 * part;
    store<std::uint8_t>(to.at(half + dim, 0), high_bits);
  }
}

QUIRE_DEVICE void store_head(WarpHead& head, const TileSlot& to) {
  const KvFormat& format = to.format;
  const int dims = format.dims();
  if (format.bits == 16) {
    return head.for_each([&](int dim, float value) {
      if (dim < dims) store(to.at(dim, dims, 2), to.is_key ? to_saturated_f16(value) : to_finite_f16(value));
    });
  }
  std::uint8_t* codes = shared_memory<std::uint8_t>() + warp_index() * kMaxHeadDim;
  const int size = format.group_dims();
  head.for_each([&](int dim, float value) {
    const Quantized own = quantize(value, size, to.is_key ? format.key_bits() : format.bits);
    codes[dim] = own.code;
    if (dim >= dims || (dim & (size - 1)) != 0) return;
    store(to.scale(size == 32 ? dim / 32 : dim / 16), to.is_key ? own.scale_or_nan(value) : own.scale);
  });
  sync_warp();
  pack_codes(codes, to);
}

/// Reads a head, which it first normalises and rotates in place.
QUIRE_DEVICE WarpHead read_head(float* from, const KvFormat& format, HeadNorm norm, HeadRotation rotation, int row) {
  const float scale = norm.weights ? rms_scale(from, format.head_dim, norm.epsilon) : 1;
  const auto element = [&](int dim) {
    return norm.weights ? normalized(from[dim], scale, norm.weights[dim]) : from[dim];
  };
  const float* angles = rotation.table + row * rotation.dims;
  const int half = rotation.dims / 2;
  WarpHead head(format.head_dim, format.dims(), [&](int dim) {
    if (dim >= rotation.dims) return element(dim);
    const int pair = dim < half ? dim : dim - half;
    const float first = element(pair);
    const float second = element(half + pair);
    return dim < half ? rotated_first(first, second, angles[pair], angles[half + pair])
                      : rotated_second(first, second, angles[pair], angles[half + pair]);
  });
  sync_warp();
  const int changed = norm.weights ? format.head_dim : rotation.dims;
  head.for_each([&](int dim, float value) {
    if (dim < changed) from[dim] = value;
  });
  return head;
}

/// The whole warp calls it.
QUIRE_DEVICE bool has_nan(const float* head, int width) {
  bool found = false;
#pragma unroll 4
  for (int dim = lane_index(); dim < width; dim += kWarpLanes) found |= is_nan(head[dim]);
  return ballot(found) != 0;
}

enum HeadKind { kKey, kValue, kQuery, kPinnedQuery };

constexpr const Rows& heads_of(const HeadArguments& a, int kind) {
  return kind == kKey ? a.keys : kind == kValue ? a.values : kind == kQuery ? a.queries : a.pinned_queries;
}

constexpr int row_heads(const HeadArguments& a) {
  return (a.keys.width + a.values.width + a.queries.width + a.pinned_queries.width) / a.format.head_dim;
}

__global__ __launch_bounds__(kWarps* kWarpLanes) void place_heads_kernel(const __grid_constant__ HeadArguments a) {
  const int row = warp_item() / row_heads(a);
  if (row >= a.rows.count) return;
  int column = warp_item() % row_heads(a) * a.format.head_dim;
  int kind = kKey;
  while (column >= heads_of(a, kind).width) column -= heads_of(a, kind++).width;
  const int number = column / a.format.head_dim;
  const bool is_query = kind >= kQuery;

  const RowInfo info = a.rows[row];
  std::byte* page = is_query ? nullptr : layer_page(a.pages, info.slot, info.index / kPageTokens);
  const HeadNorm norm = kind == kKey ? a.key_norm : kind == kQuery ? a.query_norm : HeadNorm{};
  const HeadRotation rotation = kind == kKey || kind == kQuery ? a.rotation : HeadRotation{};
  WarpHead head = read_head(heads_of(a, kind)[row] + column, a.format, norm, rotation, row);
  if (is_query) head.scale(a.scale);
  if (kind == kKey && has_nan(a.values[row] + column, a.format.head_dim)) head.scale(kNotANumber);
  if (a.format.bits != 16) head.spread_outliers();
  if (is_query) {
    write_query(head, a.prepared.dims, a.prepared.element_bytes, a.prepared.at(kind == kPinnedQuery, row, number));
  } else {
    store_head(head, {a.format, page + number * a.format.tile_bytes(), info.index % kPageTokens, kind == kKey});
  }
}

/// The plain or the rotary part of a latent row, or of a query against such rows.
struct RowPart {
  int first = 0;
  int width = 0;
  int dims = 0;

  QUIRE_DEVICE RowPart(const RowFormat& format, bool is_rotary)
      : first(is_rotary ? format.value_dims() : 0),
        width(is_rotary ? format.key_only_dim : format.value_dim),
        dims(round_up(width, RowFormat::kGroupDims)) {}

  QUIRE_DEVICE WarpHead read(const float* from, int bits) const {
    WarpHead head(width, dims, [&](int dim) { return from[dim]; });
    if (bits != 16) head.spread_outliers();
    return head;
  }
};

__global__ __launch_bounds__(kWarps* kWarpLanes) void store_rows_kernel(const __grid_constant__ StoreRowArguments a) {
  const int row = warp_item() / 2;
  if (row >= a.rows.count) return;
  const bool is_rotary = warp_item() % 2 != 0;
  const RowFormat& format = a.format;
  const RowInfo info = a.rows[row];
  std::byte* to =
      layer_page(a.pages, info.slot, info.index / kPageTokens) + info.index % kPageTokens * format.row_bytes();
  const RowPart part(format, is_rotary);
  const int lane = lane_index();
  part.read((is_rotary ? a.rotary : a.plain)[row], format.bits).for_each([&](int own_dim, float value) {
    const int dim = part.first + own_dim;
    if (format.bits == 16) return store(to + 2 * dim, to_saturated_f16(value));
    const Quantized own = quantize(value, RowFormat::kGroupDims, format.code_bits());
    const std::uint8_t code = own.code;
    const int group = dim / RowFormat::kGroupDims;
    if (lane == 0) store(to + format.scales_offset() + 2 * group, own.scale_or_nan(value));
    if (format.bits == 8) return store(to + dim, code);
    const int partner = shuffle_down<int>(code, 16);
    const std::uint32_t low_bits = ballot((code & 1) != 0);
    if (lane < 16) store<std::uint8_t>(to + 16 * group + lane, (code >> 1 & 0xF) | partner >> 1 << 4);
    if (lane < 4) store<std::uint8_t>(to + format.dims() / 2 + 4 * group + lane, low_bits >> 8 * lane);
  });
}

/// The grid's y is 0 for the plain parts and 1 for the rotary ones, and its z is 1 for the pinned queries.
__global__ __launch_bounds__(kWarps* kWarpLanes) void row_queries_kernel(const __grid_constant__ RowQueryArguments a) {
  const PreparedQueries& prepared = a.prepared;
  const int row = warp_item() / prepared.heads;
  const int number = warp_item() % prepared.heads;
  if (row >= a.rotary.count) return;
  const bool is_rotary = block_index().y != 0;
  const bool is_pinned = block_index().z != 0;
  const RowPart part(a.format, is_rotary);
  const Rows& from = !is_rotary ? a.plain : is_pinned ? a.pinned_rotary : a.rotary;
  WarpHead head = part.read(from[row] + number * part.width, a.format.bits);
  head.scale(a.scale);
  write_query(head, part.dims, prepared.element_bytes,
              prepared.at(is_pinned, row, number) + part.first * prepared.element_bytes);
}

}  // namespace

void place_heads(Stream stream, const HeadArguments& arguments) {
  const Grid grid{divide_up(arguments.rows.count * row_heads(arguments), kWarps)};
  launch(place_heads_kernel, {grid, kWarps * kWarpLanes, kWarps * kMaxHeadDim}, stream, arguments);
}

void store_latent_rows(Stream stream, const StoreRowArguments& arguments) {
  launch(store_rows_kernel, {{divide_up(2 * arguments.rows.count, kWarps)}, kWarps * kWarpLanes}, stream, arguments);
}

void prepare_row_queries(Stream stream, const RowQueryArguments& arguments) {
  const Grid grid{divide_up(arguments.rotary.count * arguments.prepared.heads, kWarps), 2,
                  arguments.pinned_rotary.data ? 2 : 1};
  launch(row_queries_kernel, {grid, kWarps * kWarpLanes}, stream, arguments);
}

}  // namespace quire::cuda
