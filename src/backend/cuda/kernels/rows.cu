#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/quads.cuh"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/step.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;

/// A thread for each of so many quads in each row.
LaunchShape over_quads(int rows, int quads) {
  return {{rows, divide_up(quads, kThreads)}, std::min(round_up(quads, kWarpLanes), kThreads)};
}

LaunchShape over_quads(const Rows& rows) {
  return over_quads(rows.count, divide_up(rows.width, 4));
}

QUIRE_DEVICE int own_row() {
  return block_index().x;
}

QUIRE_DEVICE int own_quad() {
  return block_index().y * kThreads + thread_index();
}

/// out = combine(in, other). Any of them may be the same rows.
template <typename Combine>
struct Elements {
  Rows in;
  Rows other;  ///< None, one column for the whole row, or one for each of `in`'s.
  Combine combine;
  Rows out;
};

template <typename Combine>
__global__ void __launch_bounds__(kThreads) elements_kernel(const Elements<Combine> job) {
  const int column = 4 * own_quad();
  const int count = job.out.width - column;
  if (count <= 0) return;
  Quad values = load_some(job.in[own_row()] + column, count);
  Quad others{};
  if (job.other.width == job.in.width) {
    others = load_some(job.other[own_row()] + column, count);
  } else if (job.other.width == 1) {
    others[0] = others[1] = others[2] = others[3] = *job.other[own_row()];
  }
#pragma unroll
  for (int at = 0; at < 4; ++at) values[at] = job.combine(values[at], others[at]);
  store_some(job.out[own_row()] + column, values, count);
}

template <typename Combine>
void combine_elements(Stream stream, Rows in, Rows other, Combine combine, Rows out) {
  launch(elements_kernel<Combine>, over_quads(out), stream, {in, other, combine, out});
}

struct Multiplied {
  Activation activation;
  QUIRE_DEVICE float operator()(float value, float gate) const { return activated(gate, activation) * value; }
};

struct Activated {
  Activation activation;
  QUIRE_DEVICE float operator()(float value, float /*other*/) const { return activated(value, activation); }
};

struct Scaled {
  float factor;
  QUIRE_DEVICE float operator()(float value, float /*other*/) const { return value * factor; }
};

struct SoftCapped {
  float cap;
  QUIRE_DEVICE float operator()(float value, float /*other*/) const { return soft_capped(value, cap); }
};

struct Clamped {
  float least;
  float most;
  QUIRE_DEVICE float operator()(float value, float /*other*/) const { return at_most(most, at_least(least, value)); }
};

struct Added {
  QUIRE_DEVICE float operator()(float value, float other) const { return value + other; }
};

/// out[row][column] = element(row, column), by a thread for each.
template <typename Element>
struct Fill {
  Element element;
  Rows out;
};

template <typename Element>
__global__ void __launch_bounds__(kThreads) fill_kernel(const Fill<Element> job) {
  const int column = block_index().y * kThreads + thread_index();
  if (column < job.out.width) job.out[own_row()][column] = job.element(own_row(), column);
}

template <typename Element>
void fill_rows(Stream stream, Element element, Rows out) {
  launch(fill_kernel<Element>, {{out.count, divide_up(out.width, kThreads)}, kThreads}, stream, {element, out});
}

struct Gathered {
  Rows in;
  const float* order;
  QUIRE_DEVICE float operator()(int row, int column) const { return in[row][static_cast<int>(order[column])]; }
};

struct Standardized {
  Rows in;
  const float* means;
  const float* scales;
  QUIRE_DEVICE float operator()(int row, int column) const {
    return (in[row][column] - means[column]) * scales[column];
  }
};

struct Pooled {
  Rows in;
  int patches;
  QUIRE_DEVICE float operator()(int row, int column) const {
    float sum = 0;
    for (int patch = 0; patch < patches; ++patch) sum += in[row * patches + patch][column];
    return sum / static_cast<float>(patches);
  }
};

struct Rotate {
  Rows in;
  int head_dim = 0;
  Rotation rotation;
  Rows out;

  // A head has threads for its pairs, and then for the dimensions that are only copied.
  int pair_quads = 0;
  int head_quads = 0;
};

__global__ void __launch_bounds__(kThreads) rotate_kernel(const Rotate job) {
  const int column = own_quad() / job.head_quads * job.head_dim;
  const int quad = own_quad() % job.head_quads;
  if (column >= job.in.width) return;
  const float* in = job.in[own_row()] + column;
  float* out = job.out[own_row()] + column;
  if (quad >= job.pair_quads) {
    const int dim = job.rotation.dims + 4 * (quad - job.pair_quads);
    return store_some(out + dim, load_some(in + dim, job.head_dim - dim), job.head_dim - dim);
  }

  const int half = job.rotation.dims / 2;
  const int dim = 4 * quad;
  const int count = half - dim;
  const float* angles = job.rotation.table + static_cast<std::size_t>(own_row()) * job.rotation.dims + dim;
  const Quad cosines = load_some(angles, count);
  const Quad sines = load_some(angles + half, count);
  Quad firsts = load_some(in + dim, count);
  Quad seconds = load_some(in + half + dim, count);
#pragma unroll
  for (int at = 0; at < 4; ++at) {
    const float first = firsts[at];
    firsts[at] = rotated_first(first, seconds[at], cosines[at], sines[at]);
    seconds[at] = rotated_second(first, seconds[at], cosines[at], sines[at]);
  }
  store_some(out + dim, firsts, count);
  store_some(out + half + dim, seconds, count);
}

/// Lays rows of `in` one after another in those of `out`, which may each hold several.
struct CopyRows {
  Rows in;
  const int* sources = nullptr;  ///< Null for all, in order.
  Rows out;
};

__global__ void __launch_bounds__(kThreads) copy_rows_kernel(const CopyRows job) {
  const int column = 4 * own_quad();
  const int count = job.in.width - column;
  if (count <= 0) return;
  const int side_by_side = job.out.width / job.in.width;
  const float* in = job.in[job.sources == nullptr ? own_row() : job.sources[own_row()]];
  float* out = job.out[own_row() / side_by_side] + own_row() % side_by_side * job.in.width;
  store_some(out + column, load_some(in + column, count), count);
}

/// A token's features may straddle blocks.
QUIRE_DEVICE float& stored_feature(const FeatureSet& set, int page, int token, int column) {
  const int block_floats = static_cast<int>(set.pool.block_bytes / sizeof(float));
  const int at = (token * set.sets + set.index) * set.tile.width + column;
  return reinterpret_cast<float*>(list_block(set.pool, page, at / block_floats))[at % block_floats];
}

struct SaveFeatures {
  FeatureSet set;
  DeviceArray<FeatureSaveInfo> saves;
};

__global__ void __launch_bounds__(kThreads) save_features_kernel(const SaveFeatures job) {
  const FeatureSaveInfo save = job.saves[block_index().x];
  for (int token = block_index().y; token < save.count; token += grid_size().y) {
    for (int column = thread_index(); column < job.set.tile.width; column += kThreads) {
      stored_feature(job.set, save.page, token, column) = job.set.tile[save.first + token][column];
    }
  }
}

struct TakeFeatures {
  FeatureSet set;
  DeviceArray<FeatureRunInfo> runs;
  bool accumulate = false;
  Rows out;
};

__global__ void __launch_bounds__(kThreads) take_features_kernel(const TakeFeatures job) {
  const FeatureRunInfo run = job.runs[block_index().x];
  for (int row = block_index().y; row < run.rows; row += grid_size().y) {
    float* out = job.out[run.first_row + row];
    const int token = run.first + row;
    for (int column = thread_index(); column < job.out.width; column += kThreads) {
      const float feature =
          run.page == kNoList ? job.set.tile[token][column] : stored_feature(job.set, run.page, token, column);
      out[column] = job.accumulate ? out[column] + feature : feature;
    }
  }
}

}  // namespace

void multiply_rows(Stream stream, Rows gate, Activation activation, Rows values, Rows out) {
  combine_elements(stream, values, gate, Multiplied{activation}, out);
}

void activate_rows(Stream stream, Rows values, Activation activation) {
  combine_elements(stream, values, {}, Activated{activation}, values);
}

void scale_rows(Stream stream, Rows values, float factor) {
  combine_elements(stream, values, {}, Scaled{factor}, values);
}

void soft_cap_rows(Stream stream, Rows values, float cap) {
  combine_elements(stream, values, {}, SoftCapped{cap}, values);
}

void clamp_rows(Stream stream, Rows in, float least, float most, Rows out) {
  combine_elements(stream, in, {}, Clamped{least, most}, out);
}

void add_rows(Stream stream, Rows in, Rows out) {
  combine_elements(stream, out, in, Added{}, out);
}

void standardize_rows(Stream stream, Rows values, const float* means, const float* scales) {
  fill_rows(stream, Standardized{values, means, scales}, values);
}

void gather_columns(Stream stream, Rows in, const float* order, Rows out) {
  fill_rows(stream, Gathered{in, order}, out);
}

void rotate_rows(Stream stream, Rows in, int head_dim, Rotation rotation, Rows out) {
  const int pair_quads = divide_up(rotation.dims / 2, 4);
  const int head_quads = pair_quads + (in.data == out.data ? 0 : divide_up(head_dim - rotation.dims, 4));
  launch(rotate_kernel, over_quads(out.count, in.width / head_dim * head_quads), stream,
         {in, head_dim, rotation, out, pair_quads, head_quads});
}

void select_rows(Stream stream, Rows in, const int* sources, Rows out) {
  launch(copy_rows_kernel, over_quads(out), stream, {in, sources, out});
}

void merge_patches(Stream stream, Rows in, Rows out) {
  launch(copy_rows_kernel, over_quads(in), stream, {in, nullptr, out});
}

void pool_patches(Stream stream, Rows in, Rows out) {
  if (out.count > 0) fill_rows(stream, Pooled{in, in.count / out.count}, out);
}

void save_features(Stream stream, const FeatureSet& set, DeviceArray<FeatureSaveInfo> saves) {
  launch(save_features_kernel, {{saves.count, kPageTokens}, kThreads}, stream, {set, saves});
}

void take_features(Stream stream, const FeatureSet& set, DeviceArray<FeatureRunInfo> runs, bool accumulate, Rows out) {
  constexpr int kRowsAtOnce = 256;
  launch(take_features_kernel, {{runs.count, std::min(out.count, kRowsAtOnce)}, kThreads}, stream,
         {set, runs, accumulate, out});
}

}  // namespace quire::cuda
