// Mamba-2's scan. As in recurrence.cu, each float of a sequence's state belongs to one thread, which takes the entry's
// runs in order.

#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/quads.cuh"
#include "backend/cuda/kernels/recurrence.cuh"

namespace quire::cuda {
namespace {

constexpr int kScanColumns = op::SelectiveScan::kStripColumns;
constexpr int kScanThreads = kRunningSums * kScanColumns / 4;

/// One strip of one head's matrix, in the registers of a block. A thread has four columns of those key dimensions that
/// go to one of the CPU's running sums. No token waits for the output of the one before it, so threads leave their sums
/// in shared memory, and add them up after a whole tile. Keys are padded to `kDims` with -0, which changes no sum.
template <int kDims>
class ScanStrip {
 public:
  /// The inputs of so many tokens are fetched while those before them are worked on.
  static constexpr int kTileTokens = 8;

  /// A thread fetches one dimension of each 64, and finds the four of its sum side by side.
  static constexpr int kQuads = kDims / kScanThreads;

  struct alignas(16) Tile {
    float keys[kTileTokens][kQuads][kScanThreads];
    float queries[kTileTokens][kQuads][kScanThreads];
    float inputs[kTileTokens][kScanColumns];                   ///< Values times their time step.
    float sums[kTileTokens][kRunningSums * kScanColumns + 8];  ///< The gap puts tokens in different banks.
    float decays[kTileTokens];
  };

  QUIRE_DEVICE ScanStrip(const SelectiveScan& job, int piece)
      : job_(job),
        tile_(*shared_memory<Tile>()),
        piece_(piece),
        strip_(place_of_strip<kScanColumns>(job, piece, false)) {}

  QUIRE_DEVICE void take(const RunInfo& run) {
    const float* before = state_piece(job_.state, run.from, piece_);
    float* after = state_piece(job_.state, run.to, piece_);
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      state_[at] = before != nullptr && has_dimension(at) ? load_quad(before + place_of(at)) : Quad{};
    }
    const int end = run.first_row + run.rows;
    Fetched fetched = fetch(run.first_row, end);
    for (int first = run.first_row; first < end; first += kTileTokens) {
      const TokenInputs own = fetched.own;
      publish(fetched);
      sync_block();
      if (first + kTileTokens < end) fetched = fetch(first + kTileTokens, end);
#pragma unroll 2
      for (int token = 0; token < std::min(end - first, +kTileTokens); ++token) learn(token);
      sync_block();
      if (first + own_token() < end) answer(first + own_token(), own);
    }
#pragma unroll
    for (int at = 0; at < kOwn; ++at) {
      if (has_dimension(at)) store_quad(after + place_of(at), state_[at]);
    }
  }

 private:
  static constexpr int kOwn = kDims / kRunningSums;

  // Before and after a tile, a thread looks after some columns of one token.
  static constexpr int kTokenThreads = kScanThreads / kTileTokens;
  static constexpr int kOwnColumns = kScanColumns / kTokenThreads;

  struct TokenInputs {
    float values[kOwnColumns];
    float time;
  };

  struct Fetched {
    float keys[kTileTokens][kQuads];
    float queries[kTileTokens][kQuads];
    TokenInputs own;
  };

  QUIRE_DEVICE static int own_sum() { return thread_index() / 4; }
  QUIRE_DEVICE static int own_token() { return thread_index() / kTokenThreads; }
  QUIRE_DEVICE static int own_column(int at) { return at * kTokenThreads + thread_index() % kTokenThreads; }
  QUIRE_DEVICE static int place_of(int at) { return at * kRunningSums * kScanColumns + 4 * thread_index(); }
  QUIRE_DEVICE bool has_dimension(int at) const { return at * kRunningSums + own_sum() < job_.key_dim; }

  QUIRE_DEVICE Fetched fetch(int first, int end) const {
    Fetched fetched;
#pragma unroll
    for (int token = 0; token < kTileTokens; ++token) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const int dim = (4 * quad + thread_index() % 4) * kRunningSums + own_sum();
        const bool exists = first + token < end && dim < job_.key_dim;
        fetched.keys[token][quad] = exists ? job_.keys[first + token][strip_.key_column + dim] : -0.0F;
        fetched.queries[token][quad] = exists ? job_.queries[first + token][strip_.key_column + dim] : -0.0F;
      }
    }
    const int row = std::min(first + own_token(), end - 1);
#pragma unroll
    for (int at = 0; at < kOwnColumns; ++at) {
      fetched.own.values[at] =
          own_column(at) < strip_.columns ? job_.values[row][strip_.first_column + own_column(at)] : 0;
    }
    fetched.own.time = job_.times[row][strip_.head];
    return fetched;
  }

  QUIRE_DEVICE void publish(const Fetched& fetched) {
#pragma unroll
    for (int token = 0; token < kTileTokens; ++token) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        tile_.keys[token][quad][thread_index()] = fetched.keys[token][quad];
        tile_.queries[token][quad][thread_index()] = fetched.queries[token][quad];
      }
    }
    const float step =
        at_most(job_.most_step, at_least(job_.least_step, softplus(fetched.own.time + job_.time_bias[strip_.head])));
#pragma unroll
    for (int at = 0; at < kOwnColumns; ++at) tile_.inputs[own_token()][own_column(at)] = fetched.own.values[at] * step;
    if (own_column(0) == 0) tile_.decays[own_token()] = exp_of(job_.rates[strip_.head] * step);
  }

  QUIRE_DEVICE void learn(int token) {
    const float decay = tile_.decays[token];
    const Quad inputs = load_quad(&tile_.inputs[token][thread_index() % 4 * 4]);
    Quad sums{};
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const Quad keys = load_quad(&tile_.keys[token][quad][4 * own_sum()]);
      const Quad queries = load_quad(&tile_.queries[token][quad][4 * own_sum()]);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
#pragma unroll
        for (int column = 0; column < 4; ++column) {
          float& state = state_[4 * quad + at][column];
          state = fma_rn(keys[at], inputs[column], state * decay);
          sums[column] = fma_rn(state, queries[at], sums[column]);
        }
      }
    }
    store_quad(&tile_.sums[token][4 * thread_index()], sums);
  }

  /// The CPU's tree over the running sums from `first` on that lie `kStride` apart.
  template <int kStride = 1>
  QUIRE_DEVICE static float total(const float* first) {
    if constexpr (kStride == kRunningSums) {
      return *first;
    } else {
      return total<2 * kStride>(first) + total<2 * kStride>(first + kStride * kScanColumns);
    }
  }

  QUIRE_DEVICE void answer(int row, const TokenInputs& own) const {
#pragma unroll
    for (int at = 0; at < kOwnColumns; ++at) {
      const float output =
          fma_rn(job_.skips[strip_.head], own.values[at], total(&tile_.sums[own_token()][own_column(at)]));
      if (own_column(at) < strip_.columns) job_.out[row][strip_.first_column + own_column(at)] = output;
    }
  }

  const SelectiveScan& job_;
  Tile& tile_;
  int piece_;
  StripPlace strip_;
  Quad state_[kOwn];
};

/// A block for each strip of each entry.
template <int kDims>
__global__ void __launch_bounds__(kScanThreads) selective_scan_kernel(const __grid_constant__ SelectiveScan job) {
  take_runs<ScanStrip<kDims>>(job);
}

template <int kDims>
void launch_selective_scan(Stream stream, const SelectiveScan& scan) {
  launch_strips<ScanStrip<kDims>>(selective_scan_kernel<kDims>, kScanThreads, stream, scan);
}

}  // namespace

void apply_selective_scan(Stream stream, const SelectiveScan& scan) {
  if (scan.key_dim <= 128) return launch_selective_scan<128>(stream, scan);
  launch_selective_scan<SelectiveScan::kMostKeyDim>(stream, scan);
}

}  // namespace quire::cuda
