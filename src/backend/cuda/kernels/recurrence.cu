#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/quads.cuh"
#include "backend/cuda/kernels/recurrence.cuh"

// Each float of a sequence's state belongs to one thread, which takes the entry's runs in order. So a run may read what
// the one before it wrote, or write over what it reads, with no barrier.

namespace quire::cuda {
namespace {

constexpr int kConvolveThreads = 128;

/// Rows that share a thread, and so find most of their inputs in the first-level cache.
constexpr int kConvolveRows = 8;

/// `input(back)` is the column's input so many rows ago.
template <typename Input>
QUIRE_DEVICE void convolve_one(const Convolution& job, int row, int column, Input input) {
  float sum = job.bias[column];
#pragma unroll 4
  for (int tap = 0; tap < job.taps; ++tap) {
    sum = fma_rn(input(job.taps - 1 - tap), job.weights[tap * job.in.width + column], sum);
  }
  job.out[row][column] = activated(sum, job.activation);
}

/// The first rows of each of an entry's runs, which reach back into its state; and the state that each run leaves.
QUIRE_DEVICE void convolve_with_state(const Convolution& job, const EntryInfo& entry, int column) {
  const int strip = op::Convolve::strip_columns(job.in.width);
  if (column >= round_up(job.in.width, strip)) return;
  const bool is_padding = column >= job.in.width;
  const int kept = job.taps - 1;
  const int within = column % strip;
  for (int index = entry.first_run; index < entry.first_run + entry.runs; ++index) {
    const RunInfo run = job.batch.runs[index];
    const float* before = state_piece(job.state, run.from, column / strip);
    float* after = state_piece(job.state, run.to, column / strip);
    const auto input = [&](int row) {
      if (row >= 0) return job.in[run.first_row + row][column];
      return before == nullptr ? 0 : before[(kept + row) * strip + within];
    };
    for (int row = 0; !is_padding && row < kept && row < run.rows; ++row) {
      convolve_one(job, run.first_row + row, column, [&](int back) { return input(row - back); });
    }
    for (int tap = 0; tap < kept; ++tap) after[tap * strip + within] = is_padding ? 0 : input(run.rows - kept + tap);
  }
}

/// Those of some rows whose inputs all lie within their run.
QUIRE_DEVICE void convolve_within_runs(const Convolution& job, int first_row, int column) {
  if (column >= job.in.width) return;
  int run = job.batch.entries[job.batch.rows[first_row].entry].first_run;
  for (int row = first_row; row < std::min(first_row + kConvolveRows, job.out.count); ++row) {
    while (row >= job.batch.runs[run].first_row + job.batch.runs[run].rows) ++run;
    if (row - job.batch.runs[run].first_row < job.taps - 1) continue;
    convolve_one(job, row, column, [&](int back) { return job.in[row - back][column]; });
  }
}

/// A thread for each column of each entry, and then of each few rows.
__global__ void __launch_bounds__(kConvolveThreads) convolve_kernel(const Convolution job) {
  const int column = block_index().y * kConvolveThreads + thread_index();
  const int entries = job.batch.entries.count;
  if (block_index().x < entries) return convolve_with_state(job, job.batch.entries[block_index().x], column);
  convolve_within_runs(job, (block_index().x - entries) * kConvolveRows, column);
}

constexpr int kStripColumns = op::DeltaRule::kStripColumns;
static_assert(2 * kStripColumns == kWarpLanes);

/// One strip of one head's matrix, in the registers of a warp. The CPU sums even and odd key dimensions apart, so a
/// lane has the even or the odd ones of a column. Keys are padded to `kDims` with -0, which changes no bit of any sum.
template <int kDims>
class DeltaStrip {
 public:
  /// The inputs of so many tokens are fetched while those before them are worked on.
  static constexpr int kTileTokens = kDims > 128 ? 2 : 4;

  /// Even dimensions, then odd ones. The gap puts them in different banks.
  using Vector = float[2][kDims / 2 + 16];

  struct alignas(16) Tile {
    Vector keys[kTileTokens + 1];  ///< The last is the next tile's first.
    Vector queries[kTileTokens];
    float values[kTileTokens][kStripColumns];
    float decays[kTileTokens];
    float strengths[kTileTokens];
  };

  QUIRE_DEVICE DeltaStrip(const DeltaRule& job, int piece) : job_(job), tile_(*shared_memory<Tile>()), piece_(piece) {
    const StripPlace place = place_of_strip<kStripColumns>(job, piece, job.tiled);
    const int within = lane_index() % kStripColumns;
    head_ = place.head;
    key_column_ = place.key_column;
    column_ = within < place.columns ? place.first_column + within : -1;
  }

  QUIRE_DEVICE void take(const RunInfo& run) {
    const float* before = state_piece(job_.state, run.from, piece_);
    float* after = state_piece(job_.state, run.to, piece_);
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      state_[at] = before != nullptr && 2 * at < job_.key_dim ? before[at * kWarpLanes + lane_index()] : 0;
    }
    const int end = run.first_row + run.rows;
    Fetched fetched = fetch(run.first_row, end);
    float recalled = 0;
    for (int first = run.first_row; first < end; first += kTileTokens) {
      publish(fetched);
      if (first + kTileTokens < end) fetched = fetch(first + kTileTokens, end);
      if (first == run.first_row) recalled = recall();
#pragma unroll 1
      for (int token = 0; token < kTileTokens && first + token < end; ++token) learn(token, first + token, recalled);
    }
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      if (2 * at < job_.key_dim) after[at * kWarpLanes + lane_index()] = state_[at];
    }
  }

 private:
  static constexpr int kOwn = kDims / 2;
  static constexpr int kLaneDims = kDims / kWarpLanes;

  /// A lane's part of a tile. It has the gates of token `lane % kTileTokens`.
  struct Fetched {
    float keys[kTileTokens + 1][kLaneDims];
    float queries[kTileTokens][kLaneDims];
    float values[kTileTokens];
    float time;
    float strength;
  };

  QUIRE_DEVICE static int parity() { return lane_index() / kStripColumns; }
  QUIRE_DEVICE static float both_parities(float sum) { return sum + shuffle_xor(sum, kStripColumns); }

  QUIRE_DEVICE Fetched fetch(int first, int end) const {
    Fetched fetched;
#pragma unroll
    for (int token = 0; token <= kTileTokens; ++token) {
      const int row = first + token;
#pragma unroll
      for (int at = 0; at < kLaneDims; ++at) {
        const int dim = at * kWarpLanes + lane_index();
        const bool exists = row < end && dim < job_.key_dim;
        fetched.keys[token][at] = exists ? job_.keys[row][key_column_ + dim] : -0.0F;
        if (token < kTileTokens) fetched.queries[token][at] = exists ? job_.queries[row][key_column_ + dim] : -0.0F;
      }
      if (token < kTileTokens) fetched.values[token] = row < end && column_ >= 0 ? job_.values[row][column_] : 0;
    }
    const int row = std::min(first + lane_index() % kTileTokens, end - 1);
    fetched.time = job_.times[row][head_];
    fetched.strength = job_.strengths[row][head_];
    return fetched;
  }

  QUIRE_DEVICE void publish(const Fetched& fetched) {
    sync_warp();
#pragma unroll
    for (int token = 0; token <= kTileTokens; ++token) {
#pragma unroll
      for (int at = 0; at < kLaneDims; ++at) {
        const int dim = at * kWarpLanes + lane_index();
        tile_.keys[token][dim % 2][dim / 2] = fetched.keys[token][at];
        if (token < kTileTokens) tile_.queries[token][dim % 2][dim / 2] = fetched.queries[token][at];
      }
      if (token < kTileTokens && parity() == 0) tile_.values[token][lane_index()] = fetched.values[token];
    }
    if (lane_index() < kTileTokens) {
      tile_.decays[lane_index()] = exp_of(job_.rates[head_] * softplus(fetched.time + job_.time_bias[head_]));
      tile_.strengths[lane_index()] = times_sigmoid(1, fetched.strength);
    }
    sync_warp();
  }

  /// The tile's first key times the state.
  QUIRE_DEVICE float recall() const {
    float sum = 0;
#pragma unroll
    for (int first = 0; first < kOwn; first += 4) {
      const Quad key = load_quad(&tile_.keys[0][parity()][first]);
#pragma unroll
      for (int at = 0; at < 4; ++at) sum = fma_rn(state_[first + at], key[at], sum);
    }
    return both_parities(sum);
  }

  /// Takes in one token, given what the state recalls for its key. The same pass finds that for the next token's key.
  QUIRE_DEVICE void learn(int token, int row, float& recalled) {
    const float decay = tile_.decays[token];
    const float value = tile_.values[token][lane_index() % kStripColumns];
    const float correction = (value - decay * recalled) * tile_.strengths[token];
    float output = 0;
    float next = 0;
#pragma unroll
    for (int first = 0; first < kOwn; first += 4) {
      const Quad key = load_quad(&tile_.keys[token][parity()][first]);
      const Quad query = load_quad(&tile_.queries[token][parity()][first]);
      const Quad next_key = load_quad(&tile_.keys[token + 1][parity()][first]);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        float& state = state_[first + at];
        state = fma_rn(key[at], correction, state * decay);
        output = fma_rn(state, query[at], output);
        next = fma_rn(state, next_key[at], next);
      }
    }
    recalled = both_parities(next);
    output = both_parities(output);
    if (parity() == 0 && column_ >= 0) job_.out[row][column_] = output;
  }

  const DeltaRule& job_;
  Tile& tile_;
  int piece_;
  int head_;
  int key_column_;
  int column_;  ///< Of the values and the output; negative for padding.
  float state_[kOwn];
};

/// A warp for each strip of each entry.
template <int kDims>
__global__ void __launch_bounds__(kWarpLanes) delta_rule_kernel(const __grid_constant__ DeltaRule job) {
  take_runs<DeltaStrip<kDims>>(job);
}

template <int kDims>
void launch_delta_rule(Stream stream, const DeltaRule& rule) {
  launch_strips<DeltaStrip<kDims>>(delta_rule_kernel<kDims>, kWarpLanes, stream, rule);
}

}  // namespace

void convolve_rows(Stream stream, const Convolution& convolution) {
  const BatchArrays& batch = convolution.batch;
  const int columns = round_up(convolution.in.width, op::Convolve::strip_columns(convolution.in.width));
  const int row_groups = batch.most_entry_rows < convolution.taps ? 0 : divide_up(batch.rows.count, kConvolveRows);
  const Grid grid{batch.entries.count + row_groups, divide_up(columns, kConvolveThreads)};
  launch(convolve_kernel, {grid, kConvolveThreads}, stream, convolution);
}

void apply_delta_rule(Stream stream, const DeltaRule& rule) {
  if (rule.key_dim <= 32) return launch_delta_rule<32>(stream, rule);
  if (rule.key_dim <= 128) return launch_delta_rule<128>(stream, rule);
  launch_delta_rule<DeltaRule::kMostKeyDim>(stream, rule);
}

}  // namespace quire::cuda
