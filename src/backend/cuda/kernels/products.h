#pragma once

#include <cstddef>

#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/cuda/runtime.h"
#include "backend/program.h"

namespace quire::cuda {

/// One token's activations for one tile of weights, as tensor cores take them. Lane `l` of a row's four has bytes
/// `32 * l` to `32 * l + 31`.
struct alignas(16) OperandTile {
  /// For integer weights, codes: a lane's word `i` holds columns `16 * i + 4 * l` and the next three. For float
  /// weights, 64 f16 in order, which the first scale multiplies.
  std::byte values[128];
  float scales[kTileBlocks];
  float sums[kTileBlocks];  ///< Of each block's codes.
};

/// Rows of activations. Each is `heads` runs of `columns`, which are multiplied by different matrices.
struct ProductInput {
  const float* values = nullptr;
  int stride = 0;
  int columns = 0;
  int heads = 1;
};

/// Where activations go, as [rows][heads][tiles]. Either may be null.
struct Operands {
  OperandTile* codes = nullptr;
  OperandTile* halves = nullptr;
};

void launch_quantize(Stream stream, const ProductInput& in, int rows, const Operands& operands);

/// An RMS norm of whole rows, which may work in place. `weight` and `out` are aligned and padded, as buffers are.
struct FusedNorm {
  static constexpr int kMostColumns = 12288;

  const float* weight = nullptr;
  float epsilon = 0;
  float* out = nullptr;
  int out_stride = 0;
};

void launch_norm_and_quantize(Stream stream, const ProductInput& in, int rows, const FusedNorm& norm,
                              const Operands& operands);

/// A band, whose `first_row` is its first column in the output; and perhaps a gate for it, of the same form.
struct ProductBand {
  Band band;
  const std::byte* gate_strips = nullptr;
  const float* gate_bias = nullptr;
  int head = 0;
};

/// Some of the visits to one expert: a run of `Product::visits`.
struct alignas(16) ExpertJob {
  int expert = 0;
  int first = 0;
  int count = 0;
};

/// One launch of a product. Its bands are all of integers, or all of floats.
struct Product {
  enum class Result { store, add, gate };  ///< `gate` takes `out` as the gate and the product as its `up`.

  /// So many bands travel with the launch, which saves every block a trip to memory before it can ask for weights.
  static constexpr int kOwnBands = 3;

  ProductBand own_bands[kOwnBands];
  const ProductBand* band_table = nullptr;  ///< In their place, on the device.
  int bands = 0;
  int most_rows = 0;  ///< Of any band, as is the next.
  int most_tile_bytes = 0;
  bool floats = false;
  bool gated = false;  ///< Whether the bands have gates.

  /// Without jobs, every band multiplies `tokens` rows. With them, each job's band multiplies at most `tokens` visits.
  /// Visit `v` reads row `v / visits_per_row`, and writes row `v`.
  int tokens = 0;
  const ExpertJob* jobs = nullptr;
  int job_count = 1;
  const int* visits = nullptr;
  int visits_per_row = 1;

  ProductInput in;
  const OperandTile* operand = nullptr;  ///< Made from `in`.
  float* out = nullptr;
  int out_stride = 0;
  Result result = Result::store;
  Gating gating;
};

/// The most tokens that a block of each kernel takes.
inline constexpr int kStreamedTokens = 8;
inline constexpr int kSmallTileTokens = 32;
inline constexpr int kLargeTileTokens = 128;

/// These three use tensor cores, and give the same bits as one another.
void launch_streamed_product(Stream stream, const Product& product);
void launch_small_tile_product(Stream stream, const Product& product);
void launch_large_tile_product(Stream stream, const Product& product);

/// The rows of weights that a block of the last two takes. Tiles of f32 are too wide for the large one.
inline constexpr int kSmallTileRows = 64;
inline constexpr int kLargeTileRows = 128;
inline constexpr int kMostLargeTileBytes = kMostCodeTileBytes;

/// The CPU's chain of FMAs, for floats. It reads `in`, not `operand`, and takes no gates with its bands.
void launch_chained_product(Stream stream, const Product& product);

}  // namespace quire::cuda
