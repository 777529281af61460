// Turns activations into OperandTiles. A warp takes 128 columns at a time, four to a lane.

#include <algorithm>

#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/operands.h"
#include "backend/cuda/kernels/vector.cuh"
#include "base/index.h"

namespace quire::cuda {
namespace {

using Quad = Vector<float, 4>;

/// Four columns of a row, or zeros for those past its end.
QUIRE_DEVICE Quad load_quad(const float* row, int column, int columns) {
  if (column + 4 <= columns && reinterpret_cast<std::uintptr_t>(row) % sizeof(Quad) == 0)
    return load<Quad>(row + column);
  Quad quad;
#pragma unroll
  for (int at = 0; at < 4; ++at) quad[at] = column + at < columns ? row[column + at] : 0;
  return quad;
}

/// The CPU's `quantize`. Eight lanes have a block.
QUIRE_DEVICE void put_codes(const Quad& quad, float largest, OperandTile& tile) {
  const float inverse = largest > 0x1p-100F ? 127 / largest : 0;
  Word codes = 0;
#pragma unroll
  for (int at = 0; at < 4; ++at) codes |= (bits_of(fma_rn(quad[at], inverse, kRounder)) & 0xFF) << 8 * at;
  int sum = dp4a<std::int8_t, std::int8_t>(codes, 0x01010101, 0);
#pragma unroll
  for (int distance = 1; distance < 8; distance *= 2) sum += shuffle_xor(sum, distance);
  store(tile.values + lane_index() % 4 * 32 + lane_index() / 4 * 4, codes);
  if (lane_index() % 8 != 0) return;
  tile.scales[lane_index() / 8] = largest / 127;
  tile.sums[lane_index() / 8] = static_cast<float>(sum);
}

/// Sixteen lanes have a tile. A power of two takes its largest value to just under 2^15, so none leaves f16's range.
QUIRE_DEVICE void put_halves(const Quad& quad, Word largest_bits, OperandTile& tile) {
  const Word scale_bits = (greater<Word>(largest_bits >> 23, 15) - 14) << 23;
  const float factor = float_of(0x7F000000 - scale_bits);
  store(tile.values + lane_index() % 16 * 8, Vector<Word, 2>{to_f16_pair(quad[0] * factor, quad[1] * factor),
                                                             to_f16_pair(quad[2] * factor, quad[3] * factor)});
  if (lane_index() % 16 == 0) tile.scales[0] = float_of(scale_bits);
}

/// `run` counts the heads of all rows. Magnitudes order as their bits do, and a NaN passes to the scale.
QUIRE_DEVICE void put_operands(const Quad& quad, const Operands& operands, int run, int first_column, int columns) {
  Word largest = 0;
#pragma unroll
  for (int at = 0; at < 4; ++at) largest = greater(largest, bits_of(quad[at]) & 0x7FFFFFFF);
  largest = greatest_of_lanes<8>(largest);
  if (operands.codes != nullptr) {
    const std::size_t tiles = divide_up(columns, kCodeTileColumns);
    put_codes(quad, float_of(largest), operands.codes[run * tiles + first_column / kCodeTileColumns]);
  }
  if (operands.halves == nullptr) return;
  largest = greater(largest, shuffle_xor(largest, 8));
  const std::size_t tiles = divide_up(columns, kFloatTileColumns);
  const std::size_t tile = first_column / kFloatTileColumns + lane_index() / 16;
  if (tile < tiles) put_halves(quad, largest, operands.halves[run * tiles + tile]);
}

/// The blocks after those of the rows prefetch.
QUIRE_DEVICE void prefetch_share(const Prefetch& prefetch, int block) {
  constexpr int kFetchBytes = 64;
  const int end = lesser(prefetch.bytes, (block + 1) * Prefetch::kBlockBytes);
  for (int at = block * Prefetch::kBlockBytes + thread_index() * kFetchBytes; at < end;
       at += block_threads() * kFetchBytes) {
    prefetch_to_l2(prefetch.from + at);
  }
}

int blocks_for(const Quantizing& quantizing, int run_blocks) {
  return quantizing.in.rows * quantizing.in.heads * run_blocks +
         divide_up(quantizing.prefetch.bytes, Prefetch::kBlockBytes);
}

struct NormArguments {
  FusedNorm norm;
  Quantizing quantizing;
};

constexpr int kQuantizeWarps = 4;
constexpr int kMostNormWarps = 16;

__global__ void __launch_bounds__(kQuantizeWarps* kWarpLanes) quantize_kernel(const Quantizing quantizing) {
  const auto& [in, operands, prefetch] = quantizing;
  const int run_blocks = divide_up(in.columns, kQuantizeWarps * kCodeTileColumns);
  const int run = block_index().x / run_blocks;
  if (run >= in.rows * in.heads) return prefetch_share(prefetch, block_index().x - in.rows * in.heads * run_blocks);
  const int first = (block_index().x % run_blocks * kQuantizeWarps + warp_index()) * kCodeTileColumns;
  if (first >= in.columns) return;
  const float* values = in.values + static_cast<std::size_t>(run / in.heads) * in.stride + run % in.heads * in.columns;
  put_operands(load_quad(values, first + lane_index() * 4, in.columns), operands, run, first, in.columns);
}

/// A block has a row. The norm's weights arrive while one warp sums its squares.
__global__ void __launch_bounds__(kMostNormWarps* kWarpLanes) norm_and_quantize_kernel(const NormArguments arguments) {
  const FusedNorm& norm = arguments.norm;
  const auto& [in, operands, prefetch] = arguments.quantizing;
  if (block_index().x >= in.rows) return prefetch_share(prefetch, block_index().x - in.rows);
  const std::size_t row = block_index().x;
  const int padded = round_up(in.columns, kCodeTileColumns);
  float* values = shared_memory<float>();
  float* weights = values + padded;
  float& scale = weights[padded];
  for (int column = thread_index() * 4; column < padded; column += block_threads() * 4) {
    copy_async(weights + column, norm.weight + (column < in.columns ? column : 0), column < in.columns);
  }
  commit_copies();
#pragma unroll 4
  for (int column = thread_index() * 4; column < padded; column += block_threads() * 4) {
    store(values + column, load_quad(in.values + row * in.stride, column, in.columns));
  }
  sync_block();
  if (warp_index() == 0) {
    const float found = rms_scale(values, in.columns, norm.epsilon);
    if (lane_index() == 0) scale = found;
  }
  wait_copies<0>();
  sync_block();
  for (int first = warp_index() * kCodeTileColumns; first < padded; first += block_threads() * 4) {
    const int column = first + lane_index() * 4;
    const Quad weight = load<Quad>(weights + column);
    Quad quad = load<Quad>(values + column);
#pragma unroll
    for (int at = 0; at < 4; ++at) quad[at] = column + at < in.columns ? normalized(quad[at], scale, weight[at]) : 0;
    if (column < in.columns) store(norm.out + row * norm.out_stride + column, quad);
    put_operands(quad, operands, block_index().x, first, in.columns);
  }
}

}  // namespace

void launch_quantize(Stream stream, const Quantizing& quantizing) {
  const int tiles = divide_up(quantizing.in.columns, kCodeTileColumns);
  const LaunchShape shape{{blocks_for(quantizing, divide_up(tiles, kQuantizeWarps))},
                          std::min(tiles, kQuantizeWarps) * kWarpLanes};
  launch(quantize_kernel, shape, stream, quantizing);
}

void launch_norm_and_quantize(Stream stream, const FusedNorm& norm, const Quantizing& quantizing) {
  const int tiles = divide_up(quantizing.in.columns, kCodeTileColumns);
  const LaunchShape shape{{blocks_for(quantizing, 1)},
                          std::min(tiles, kMostNormWarps) * kWarpLanes,
                          sizeof(float) * (2 * tiles * kCodeTileColumns + 1)};
  launch(norm_and_quantize_kernel, shape, stream, {norm, quantizing});
}

}  // namespace quire::cuda
