// A product for many tokens. A block has some strips and some tokens, and passes along their tiles, which `cp.async`
// brings to shared memory some stages ahead. Each warp unpacks its strips' tiles in registers, once for all its tokens,
// and keeps its totals in registers too. With gates, the first half of a block's strips are the gates of the second.

#include <algorithm>

#include "backend/cuda/kernels/product_job.cuh"
#include "backend/cuda/kernels/tile_parts.cuh"

namespace quire::cuda {
namespace {

struct SmallTile {
  static constexpr int kRows = kSmallTileRows;
  static constexpr int kTokens = kSmallTileTokens;
  static constexpr int kWarpStrips = 1;
  static constexpr int kStages = 4;
  static constexpr int kLeastBlocks = 2;
};

/// A stage takes longer to multiply than to arrive, so two are enough.
struct LargeTile {
  static constexpr int kRows = kLargeTileRows;
  static constexpr int kTokens = kLargeTileTokens;
  static constexpr int kWarpStrips = 2;
  static constexpr int kStages = 2;
  static constexpr int kLeastBlocks = 1;
};

template <typename Shape, bool kFloats>
class TiledProduct {
 public:
  using Job = ProductJob<kFloats, Shape::kTokens>;

  /// There is a warp for each strip, which fetches it.
  static constexpr int kStrips = Shape::kRows / kStripRows;
  static constexpr int kThreads = kStrips * kWarpLanes;

  static std::size_t shared_bytes(const Product& product) {
    return sizeof(Job) + std::max<std::size_t>(Shape::kStages * (kOperandBytes + kStrips * product.most_tile_bytes),
                                               sizeof(float) * Shape::kTokens * kTotalsPitch);
  }

  QUIRE_DEVICE TiledProduct(const Product& product, const Job& job)
      : product_(product), job_(job), tiles_(job, strip(warp_index()), 0), operands_(product, job) {
#pragma unroll 1
    for (int tile = 0; tile < Shape::kStages - 1; ++tile) fetch(tile);
  }

  /// Leaves the totals in shared memory.
  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void run() {
    TileParts<kArithmetic> weights[kWarpStrips];
    Totals totals = {};
#pragma unroll
    for (int at = 0; at < kWarpStrips; ++at) weights[at].start(strip(first_strip() + at));
#pragma unroll 1
    for (int tile = 0; tile < Job::tiles(product_); ++tile) {
      wait_copies<Shape::kStages - 2>();
      sync_block();
      fetch(tile + Shape::kStages - 1);
      // Strips that are unpacked together share the loads of their operands, but q2_k's have too many scales for that.
      constexpr int kTogether = kArithmetic == Arithmetic::paired_offset ? 1 : kWarpStrips;
#pragma unroll
      for (int first = 0; first < kWarpStrips; first += kTogether) add_tiles<kTogether>(tile, first, weights, totals);
    }
    sync_block();
    put_totals(totals);
  }

  QUIRE_DEVICE void finish() const {
    sync_block();
    const int rows = product_.gated ? Shape::kRows / 2 : Shape::kRows;
    const int row = thread_index() % rows;
    const float unscaling = job_.unscaling(row, false);
    const float gate_unscaling = job_.unscaling(row, product_.gated);
    const float* totals = Job::template memory_after<float>() + row;
    job_.template write_row<16>(product_, row, thread_index() / rows, kThreads / rows, [&](int token, bool of_gate) {
      return of_gate ? totals[token * kTotalsPitch] * gate_unscaling
                     : totals[token * kTotalsPitch + Shape::kRows - rows] * unscaling;
    });
  }

 private:
  static constexpr int kWarpStrips = Shape::kWarpStrips;
  static constexpr int kWarpOctets = Shape::kTokens / kOctet / kWarpStrips;

  using Totals = float[kWarpOctets][kWarpStrips][4];

  /// A stage holds the tokens' OperandTiles and then the strips' tiles. In the end, the totals take the stages' place.
  static constexpr int kOperandBytes = Shape::kTokens * kOperandPitch;
  static constexpr int kTotalsPitch = Shape::kRows + 4;

  /// The warps that share strips take the octets by turns, so that they all have work in a ragged tile.
  static QUIRE_DEVICE int first_strip() { return warp_index() / kWarpStrips * kWarpStrips; }
  static QUIRE_DEVICE int first_token(int octet) { return (octet * kWarpStrips + warp_index() % kWarpStrips) * kOctet; }

  QUIRE_DEVICE const std::byte* strip(int index) const {
    return product_.gated ? job_.strip(index % (kStrips / 2), index < kStrips / 2) : job_.strip(index, false);
  }

  QUIRE_DEVICE std::byte* stage(int tile) const {
    return Job::template memory_after<std::byte>() +
           tile % Shape::kStages * (kOperandBytes + kStrips * product_.most_tile_bytes);
  }

  QUIRE_DEVICE std::byte* weights_in(int tile, int strip) const {
    return stage(tile) + kOperandBytes + strip * product_.most_tile_bytes;
  }

  QUIRE_DEVICE void fetch(int tile) {
    if (tile < Job::tiles(product_)) {
      tiles_.copy_next(job_, weights_in(tile, warp_index()));
      operands_.copy(stage(tile), product_.operand, tile);
    }
    commit_copies();
  }

  /// For `kCount` of the warp's strips, from `first`.
  template <int kCount, typename Weights>
  QUIRE_DEVICE void add_tiles(int tile, int first, Weights (&weights)[kWarpStrips], Totals& totals) const {
#pragma unroll
    for (int own = first; own < first + kCount; ++own)
      weights[own].decode(job_.form(), weights_in(tile, first_strip() + own));
#pragma unroll
    for (int octet = 0; octet < kWarpOctets; ++octet) {
      // Two octets to a branch leave enough to overlap, and a ragged tile still skips most of its padding. The rest
      // multiplies whatever the stage holds, and is never written.
      if (first_token(octet / 2 * 2) >= job_.tokens) break;
      const OctetInputs inputs([&](int token) { return stage(tile) + (first_token(octet) + token) * kOperandPitch; });
#pragma unroll
      for (int own = first; own < first + kCount; ++own) add_parts(weights[own], inputs, totals[octet][own]);
    }
  }

  template <typename Weights>
  static QUIRE_DEVICE void add_parts(const Weights& weights, const OctetInputs& inputs, float (&totals)[4]) {
#pragma unroll
    for (int part = 0; part < Weights::kParts; ++part) {
      float parts[4];
      weights.make(inputs, part, parts);
#pragma unroll
      for (int at = 0; at < 4; ++at) totals[at] = fma_rn(parts[at], inputs.scales[at % 2][part], totals[at]);
    }
  }

  static QUIRE_DEVICE void put_totals(const Totals& totals) {
    float* own = Job::template memory_after<float>() + lane_index() % 4 * 2 * kTotalsPitch +
                 first_strip() * kStripRows + lane_index() / 4;
#pragma unroll
    for (int octet = 0; octet < kWarpOctets; ++octet) {
#pragma unroll
      for (int at = 0; at < 4 * kWarpStrips; ++at) {
        own[(first_token(octet) + at % 2) * kTotalsPitch + at / 2 * 8] = totals[octet][at / 4][at % 4];
      }
    }
  }

  const Product& product_;
  const Job& job_;
  TileCopier<Job, 1> tiles_;
  OperandCopier<Shape::kTokens, kThreads> operands_;
};

template <typename Shape, bool kFloats>
QUIRE_DEVICE void run_tiled(const Product& product) {
  const auto& job = TiledProduct<Shape, kFloats>::Job::find(product, product.gated ? Shape::kRows / 2 : Shape::kRows);
  if (job.idle()) return;
  TiledProduct<Shape, kFloats> block(product, job);
  if constexpr (kFloats) {
    block.template run<Arithmetic::floats>();
  } else {
    with_arithmetic(job.form().arithmetic, block);
  }
  block.finish();
}

template <typename Shape>
__global__ void __launch_bounds__(2 * Shape::kRows, Shape::kLeastBlocks)
    tiled_mma_kernel(const __grid_constant__ Product product) {
  run_tiled<Shape, false>(product);
}

template <typename Shape>
__global__ void __launch_bounds__(2 * Shape::kRows, Shape::kLeastBlocks)
    tiled_native_mma_kernel(const __grid_constant__ Product product) {
  run_tiled<Shape, true>(product);
}

template <typename Shape, bool kFloats>
void launch_tiled(Stream stream, const Product& product) {
  using Block = TiledProduct<Shape, kFloats>;
  const Grid grid = product_grid(product, Shape::kTokens, product.gated ? Shape::kRows / 2 : Shape::kRows);
  const auto kernel = kFloats ? &tiled_native_mma_kernel<Shape> : &tiled_mma_kernel<Shape>;
  launch(kernel, {grid, Block::kThreads, Block::shared_bytes(product)}, stream, product);
}

}  // namespace

void launch_small_tile_product(Stream stream, const Product& product) {
  product.floats ? launch_tiled<SmallTile, true>(stream, product) : launch_tiled<SmallTile, false>(stream, product);
}

void launch_large_tile_product(Stream stream, const Product& product) {
  product.floats ? launch_tiled<LargeTile, true>(stream, product) : launch_tiled<LargeTile, false>(stream, product);
}

}  // namespace quire::cuda
