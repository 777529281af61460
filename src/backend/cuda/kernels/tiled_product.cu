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
  static constexpr int kLeastBlocks = 4;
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
  /// There is a warp for each strip, which fetches it.
  static constexpr int kStrips = Shape::kRows / kStripRows;
  static constexpr int kThreads = kStrips * kWarpLanes;

  static std::size_t shared_bytes(const Product& product) {
    return std::max<std::size_t>(Shape::kStages * (kOperandBytes + kStrips * product.most_tile_bytes),
                                 sizeof(float) * Shape::kTokens * kTotalsPitch);
  }

  QUIRE_DEVICE TiledProduct(const Product& product, const ProductJob<kFloats>& job)
      : product_(product), job_(job), fetched_strip_(strip(warp_index()) + job.kHeaderBytes) {
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      const int chunk = copy * kThreads + thread_index();
      const int token = chunk / kOperandChunks;
      const bool needed = token / kBranchTokens * kBranchTokens < job.tokens;
      sources_[copy] = needed ? job.operand_index(token) * kOperandChunks + chunk % kOperandChunks : -1;
    }
#pragma unroll 1
    for (int tile = 0; tile < Shape::kStages - 1; ++tile) fetch(tile);
  }

  /// Leaves the totals in shared memory.
  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void run() const {
    TileParts<kArithmetic> weights[kWarpStrips];
    float totals[kWarpOctets][kWarpStrips][4] = {};
#pragma unroll
    for (int at = 0; at < kWarpStrips; ++at) weights[at].start(strip(first_strip() + at));
#pragma unroll 1
    for (int tile = 0; tile < job_.tiles; ++tile) {
      wait_copies<Shape::kStages - 2>();
      sync_block();
      fetch(tile + Shape::kStages - 1);
#pragma unroll
      for (int at = 0; at < kWarpStrips; ++at) weights[at].decode(job_.form(), weights_in(tile, first_strip() + at));
#pragma unroll
      for (int octet = 0; octet < kWarpOctets; ++octet) {
        // Two octets to a branch give the scheduler enough to overlap, and a ragged tile still skips most of its
        // padding.
        if (first_token(octet / 2 * 2) >= job_.tokens) break;
        add_octet(weights, stage(tile) + first_token(octet) * kOperandPitch, totals[octet]);
      }
    }
    sync_block();
    put_totals(totals);
  }

  QUIRE_DEVICE void finish() const {
    sync_block();
    const int rows = product_.gated ? Shape::kRows / 2 : Shape::kRows;
    const int row = thread_index() % rows;
    if (row >= job_.rows) return;
#pragma unroll 2
    for (int token = thread_index() / rows; token < job_.tokens; token += kThreads / rows) {
      const float* totals = shared_memory<float>() + token * kTotalsPitch + row;
      job_.write(token, row, job_.unscaled(totals[Shape::kRows - rows], row, false),
                 job_.unscaled(totals[0], row, product_.gated));
    }
  }

 private:
  static constexpr int kWarpStrips = Shape::kWarpStrips;
  static constexpr int kWarpOctets = Shape::kTokens / kOctet / kWarpStrips;
  static constexpr int kBranchTokens = 2 * kWarpStrips * kOctet;

  /// A stage holds the tokens' OperandTiles and then the strips' tiles. Both pitches avoid bank conflicts.
  static constexpr int kOperandChunks = sizeof(OperandTile) / 16;
  static constexpr int kOperandPitch = sizeof(OperandTile) + 16;
  static constexpr int kOperandBytes = Shape::kTokens * kOperandPitch;
  static constexpr int kTotalsPitch = Shape::kRows + 4;
  static constexpr int kCopies = (Shape::kTokens * kOperandChunks + kThreads - 1) / kThreads;

  /// The warps that share strips take the octets by turns, so that they all have work in a ragged tile.
  static QUIRE_DEVICE int first_strip() {
    return warp_index() / kWarpStrips * kWarpStrips;
  }
  static QUIRE_DEVICE int first_token(int octet) {
    return (octet * kWarpStrips + warp_index() % kWarpStrips) * kOctet;
  }

  QUIRE_DEVICE const std::byte* strip(int index) const {
    return product_.gated ? job_.strip(index % (kStrips / 2), index < kStrips / 2) : job_.strip(index, false);
  }

  QUIRE_DEVICE std::byte* stage(int tile) const {
    return shared_memory<std::byte>() + tile % Shape::kStages * (kOperandBytes + kStrips * product_.most_tile_bytes);
  }

  QUIRE_DEVICE std::byte* weights_in(int tile, int strip) const {
    return stage(tile) + kOperandBytes + strip * product_.most_tile_bytes;
  }

  QUIRE_DEVICE void fetch(int tile) const {
    if (tile < job_.tiles) {
      copy_tile(weights_in(tile, warp_index()), fetched_strip_ + tile * job_.form().bytes, job_.form().bytes);
#pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        const int chunk = copy * kThreads + thread_index();
        if (sources_[copy] < 0) continue;
        copy_async(stage(tile) + (chunk + chunk / kOperandChunks) * 16,
                   reinterpret_cast<const std::byte*>(product_.operand + tile) + std::size_t{16} * sources_[copy]);
      }
    }
    commit_copies();
  }

  template <typename Weights>
  static QUIRE_DEVICE void add_octet(const Weights (&weights)[kWarpStrips], const std::byte* operands,
                                     float (&totals)[kWarpStrips][4]) {
    OctetInputs inputs;
    inputs.read([&](int token) { return operands + token * kOperandPitch; });
#pragma unroll
    for (int part = 0; part < Weights::kParts; ++part) {
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) {
        float parts[4];
        weights[strip].make(inputs, part, parts);
#pragma unroll
        for (int at = 0; at < 4; ++at)
          totals[strip][at] = fma_rn(parts[at], inputs.scales[at % 2][part], totals[strip][at]);
      }
    }
  }

  static QUIRE_DEVICE void put_totals(const float (&totals)[kWarpOctets][kWarpStrips][4]) {
    float* own =
        shared_memory<float>() + lane_index() % 4 * 2 * kTotalsPitch + first_strip() * kStripRows + lane_index() / 4;
#pragma unroll
    for (int octet = 0; octet < kWarpOctets; ++octet) {
#pragma unroll
      for (int at = 0; at < 4 * kWarpStrips; ++at) {
        own[(first_token(octet) + at % 2) * kTotalsPitch + at / 2 * 8] = totals[octet][at / 4][at % 4];
      }
    }
  }

  const Product& product_;
  const ProductJob<kFloats>& job_;
  const std::byte* fetched_strip_;
  int sources_[kCopies];  ///< The 16-byte chunks of the operand that this thread copies for the first tile, or -1.
};

template <typename Shape, bool kFloats>
__global__ void __launch_bounds__(2 * Shape::kRows, Shape::kLeastBlocks)
    tiled_mma_kernel(const __grid_constant__ Product product) {
  const ProductJob<kFloats> job(product, Shape::kTokens, product.gated ? Shape::kRows / 2 : Shape::kRows);
  if (job.idle()) return;
  const TiledProduct<Shape, kFloats> block(product, job);
  if constexpr (kFloats) {
    block.template run<Arithmetic::floats>();
  } else {
    with_arithmetic(job.form().arithmetic, block);
  }
  block.finish();
}

template <typename Shape, bool kFloats>
void launch_tiled(Stream stream, const Product& product) {
  using Block = TiledProduct<Shape, kFloats>;
  const Grid grid = product_grid(product, Shape::kTokens, product.gated ? Shape::kRows / 2 : Shape::kRows);
  launch(tiled_mma_kernel<Shape, kFloats>, {grid, Block::kThreads, Block::shared_bytes(product)}, stream, product);
}

}  // namespace

void launch_small_tile_product(Stream stream, const Product& product) {
  product.floats ? launch_tiled<SmallTile, true>(stream, product) : launch_tiled<SmallTile, false>(stream, product);
}

void launch_large_tile_product(Stream stream, const Product& product) {
  product.floats ? launch_tiled<LargeTile, true>(stream, product) : launch_tiled<LargeTile, false>(stream, product);
}

}  // namespace quire::cuda
