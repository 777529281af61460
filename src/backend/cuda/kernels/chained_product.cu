// The `portable` product with float weights: each output is one thread's chain of FMAs in column order. In each round,
// four warps widen four tiles to f32 in shared memory, while their next tiles are on the way.

#include "backend/cuda/kernels/product_job.cuh"
#include "backend/cuda/kernels/tile_decoding.cuh"

namespace quire::cuda {
namespace {

/// A thread has one row of each strip, for `kThreadTokens` tokens.
template <int kStrips, int kThreadTokens>
class ChainedProduct {
 public:
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpLanes;
  static constexpr int kRows = kStrips * kStripRows;
  static constexpr int kTokens = kThreads / kStripRows * kThreadTokens;

  static std::size_t shared_bytes(const Product& product) {
    return sizeof(float) * (kRows + kTokens) * kPitch + kWarps * product.most_tile_bytes;
  }

  QUIRE_DEVICE ChainedProduct(const Product& product, const ProductJob<true>& job)
      : product_(product),
        job_(job),
        weights_(shared_memory<float>()),
        inputs_(weights_ + kRows * kPitch),
        slot_(reinterpret_cast<std::byte*>(inputs_ + kTokens * kPitch) + warp_index() * product.most_tile_bytes) {}

  QUIRE_DEVICE void run() {
    fetch(0);
#pragma unroll 1
    for (int first = 0; first < job_.tiles; first += kRoundTiles) {
      put_inputs(first * kFloatTileColumns);
      wait_copies<0>();
      sync_warp();
      if (first + warp_index() / kStrips < job_.tiles) put_weights();
      sync_block();
      fetch(first + kRoundTiles);
      if (first_token() < job_.tokens) add_columns(lesser(kRoundTiles, job_.tiles - first) * kFloatTileColumns);
      sync_block();
    }
    finish();
  }

 private:
  static constexpr int kRoundTiles = kWarps / kStrips;
  static constexpr int kRoundColumns = kRoundTiles * kFloatTileColumns;
  static constexpr int kPitch = kRoundColumns + 4;

  static QUIRE_DEVICE int first_row() {
    return thread_index() % kStripRows;
  }
  static QUIRE_DEVICE int first_token() {
    return thread_index() / kStripRows * kThreadTokens;
  }

  QUIRE_DEVICE void fetch(int first_tile) const {
    const int bytes = job_.form().bytes;
    if (const int tile = first_tile + warp_index() / kStrips; tile < job_.tiles) {
      copy_tile(slot_, job_.strip(warp_index() % kStrips, false) + job_.kHeaderBytes + tile * bytes, bytes);
    }
    commit_copies();
  }

  QUIRE_DEVICE void put_inputs(int first_column) const {
    const int tokens = (job_.tokens + kThreadTokens - 1) / kThreadTokens * kThreadTokens;
#pragma unroll 8
    for (int at = thread_index(); at < tokens * kRoundColumns; at += kThreads) {
      const int token = at / kRoundColumns;
      const int column = first_column + at % kRoundColumns;
      const bool present = token < job_.tokens && column < product_.in.columns;
      inputs_[token * kPitch + at % kRoundColumns] = present ? job_.input(token)[column] : 0;
    }
  }

  QUIRE_DEVICE void put_weights() const {
    float* own = weights_ + (warp_index() % kStrips * kStripRows + lane_index() / 4) * kPitch +
                 warp_index() / kStrips * kFloatTileColumns + lane_index() % 4 * 16;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float values[16];
      decode_floats(job_.form(), slot_, row, values);
#pragma unroll
      for (int at = 0; at < 16; at += 4) {
        store(own + row * 8 * kPitch + at,
              Vector<float, 4>{values[at], values[at + 1], values[at + 2], values[at + 3]});
      }
    }
  }

  QUIRE_DEVICE void add_columns(int columns) {
#pragma unroll(kStrips == 1 ? 8 : 1)
    for (int column = 0; column < columns; column += 4) {
      Vector<float, 4> weights[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        weights[strip] = load<Vector<float, 4>>(weights_ + (strip * kStripRows + first_row()) * kPitch + column);
      }
#pragma unroll
      for (int token = 0; token < kThreadTokens; ++token) {
        const auto inputs = load<Vector<float, 4>>(inputs_ + (first_token() + token) * kPitch + column);
#pragma unroll
        for (int at = 0; at < 4 * kStrips; ++at) {
          float& total = totals_[token][at % kStrips];
          total = fma_rn(weights[at % kStrips][at / kStrips], inputs[at / kStrips], total);
        }
      }
    }
  }

  /// The totals pass through shared memory, so that the code that writes one is not repeated for each register.
  QUIRE_DEVICE void finish() const {
#pragma unroll
    for (int at = 0; at < kThreadTokens * kStrips; ++at) {
      inputs_[(first_token() + at / kStrips) * kPitch + at % kStrips * kStripRows + first_row()] =
          totals_[at / kStrips][at % kStrips];
    }
    sync_block();
    const int row = thread_index() % kRows;
#pragma unroll 1
    for (int token = thread_index() / kRows; token < job_.tokens && row < job_.rows; token += kThreads / kRows) {
      job_.write(token, row, inputs_[token * kPitch + row], 0);
    }
  }

  const Product& product_;
  const ProductJob<true>& job_;
  float* weights_;  ///< [rows][columns of a round]
  float* inputs_;   ///< [tokens][columns of a round]
  std::byte* slot_;
  float totals_[kThreadTokens][kStrips] = {};
};

template <typename Block>
__global__ void __launch_bounds__(128, 4) chained_product_kernel(const __grid_constant__ Product product) {
  const ProductJob<true> job(product, Block::kTokens, Block::kRows);
  if (!job.idle()) Block(product, job).run();
}

template <typename Block>
void launch_chained(Stream stream, const Product& product) {
  const Grid grid = product_grid(product, Block::kTokens, Block::kRows);
  launch(chained_product_kernel<Block>, {grid, Block::kThreads, Block::shared_bytes(product)}, stream, product);
}

}  // namespace

void launch_chained_product(Stream stream, const Product& product) {
  if (product.tokens < kSmallTileTokens) return launch_chained<ChainedProduct<1, 1>>(stream, product);
  launch_chained<ChainedProduct<4, 8>>(stream, product);
}

}  // namespace quire::cuda
