#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/operands.h"
#include "backend/program.h"

namespace quire::cuda {

/// A band, whose `first_row` is its first column in the output; and perhaps a gate for it, of the same form.
struct ProductBand {
  Band band;
  const std::byte* gate_strips = nullptr;
  const float* gate_bias = nullptr;
  int head = 0;
};

/// Some of the visits to one expert: a run of `ExpertJobs::visits`.
struct alignas(16) ExpertJob {
  int expert = 0;
  int first = 0;
  int count = 0;
};

/// How many bytes an expert's weights lie beyond the addresses in its bands.
using ExpertPlace = std::int64_t;
inline constexpr ExpertPlace kAbsent = -1;

/// Each job multiplies its visits by its expert's band. Visit `v` reads row `v / visits_per_row`, and writes row `v`.
struct ExpertJobs {
  const ExpertJob* list = nullptr;
  int count = 1;
  int most_visits = 0;  ///< Of a job.
  const int* visits = nullptr;
  int visits_per_row = 1;
  const ExpertPlace* places = nullptr;  ///< [experts], if they move. The jobs of absent ones write nothing.
};

/// One launch of a product. Its bands are all of integers, or all of floats.
struct Product {
  /// `gate` takes `out` as the gate and the product as its `up`. `own_gate` takes the product as both.
  enum class Result { store, add, gate, own_gate };

  /// So many bands travel with the launch, which saves every block a trip to memory before it can ask for weights.
  static constexpr int kOwnBands = 3;

  ProductBand own_bands[kOwnBands];
  const ProductBand* band_table = nullptr;  ///< In their place, on the device.
  int bands = 0;
  int most_rows = 0;  ///< Of any band, as is the next.
  int most_tile_bytes = 0;
  bool floats = false;
  bool gated = false;  ///< Whether the bands have gates.

  ExpertJobs jobs;  ///< Without a list, every band multiplies every row.
  int tokens = 0;   ///< The most that a band multiplies.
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

/// A multiprocessor holds so many blocks of the streamed kernel at once.
inline constexpr int kStreamedBlocks = 3;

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
