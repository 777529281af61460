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

  using Job = ProductJob<true, kTokens>;

  static std::size_t shared_bytes(const Product& product) {
    return sizeof(Job) + sizeof(float) * (kRows + kTokens) * kPitch + kWarps * product.most_tile_bytes;
  }

  QUIRE_DEVICE ChainedProduct(const Product& product, const Job& job)
      : product_(product),
        job_(job),
        tiles_(job, job.strip(warp_index() % kStrips, false), warp_index() / kStrips),
        weights_(Job::template memory_after<float>()),
        inputs_(weights_ + kRows * kPitch),
        slot_(reinterpret_cast<std::byte*>(inputs_ + kTokens * kPitch) + warp_index() * product.most_tile_bytes) {}

  QUIRE_DEVICE void run() {
    fetch(0);
#pragma unroll 1
    for (int first = 0; first < Job::tiles(product_); first += kRoundTiles) {
      put_inputs(first * kFloatTileColumns);
      wait_copies<0>();
      sync_warp();
      if (first + warp_index() / kStrips < Job::tiles(product_)) put_weights();
      sync_block();
      fetch(first + kRoundTiles);
      if (first_token() < job_.tokens)
        add_columns(lesser(kRoundTiles, Job::tiles(product_) - first) * kFloatTileColumns);
      sync_block();
    }
    finish();
  }

 private:
  static constexpr int kRoundTiles = kWarps / kStrips;
  static constexpr int kRoundColumns = kRoundTiles * kFloatTileColumns;
  static constexpr int kPitch = kRoundColumns + 4;

  static QUIRE_DEVICE int first_row() { return thread_index() % kStripRows; }
  static QUIRE_DEVICE int first_token() { return thread_index() / kStripRows * kThreadTokens; }

  QUIRE_DEVICE void fetch(int first_tile) {
    if (first_tile + warp_index() / kStrips < Job::tiles(product_)) tiles_.copy_next(job_, slot_);
    commit_copies();
  }

  QUIRE_DEVICE void put_inputs(int first_column) const {
    const int tokens = (job_.tokens + kThreadTokens - 1) / kThreadTokens * kThreadTokens;
#pragma unroll 8
    for (int at = thread_index(); at < tokens * kRoundColumns; at += kThreads) {
      const int token = at / kRoundColumns;
      const int column = first_column + at % kRoundColumns;
      const bool present = token < job_.tokens && column < product_.in.columns;
      inputs_[token * kPitch + at % kRoundColumns] = present ? job_.input(product_, token)[column] : 0;
    }
  }

  QUIRE_DEVICE void put_weights() const {
    float* own = weights_ + (warp_index() % kStrips * kStripRows + lane_index() / 4) * kPitch +
                 warp_index() / kStrips * kFloatTileColumns + lane_index() % 4 * 16;
    float values[2][16];
    decode_floats(job_.form(), slot_, values);
#pragma unroll
    for (int at = 0; at < 32; at += 4) {
      const float* four = &values[at / 16][at % 16];
      store(own + at / 16 * 8 * kPitch + at % 16, Vector<float, 4>{four[0], four[1], four[2], four[3]});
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
    const auto total = [&](int token, bool /*of_gate*/) { return inputs_[token * kPitch + row]; };
    job_.template write_row<kThreadTokens>(product_, row, thread_index() / kRows, kThreads / kRows, total);
  }

  const Product& product_;
  const Job& job_;
  TileCopier<Job, kRoundTiles> tiles_;
  float* weights_;  ///< [rows][columns of a round]
  float* inputs_;   ///< [tokens][columns of a round]
  std::byte* slot_;
  float totals_[kThreadTokens][kStrips] = {};
};

template <typename Block>
__global__ void __launch_bounds__(128, 4) chained_product_kernel(const __grid_constant__ Product product) {
  const auto& job = Block::Job::find(product, Block::kRows);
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
