#pragma once

#include <cstddef>

#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/cuda/runtime.h"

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
  int rows = 0;
  int stride = 0;
  int columns = 0;
  int heads = 1;
};

/// Activations as [rows][heads][tiles]. Either may be null.
struct Operands {
  OperandTile* codes = nullptr;
  OperandTile* halves = nullptr;
};

/// The weights that the next kernel reads first. Quantising a few rows leaves the memory idle, so further blocks of
/// that launch bring these to L2.
struct Prefetch {
  /// One block's. Every GPU's L2 has more than this for each multiprocessor.
  static constexpr int kBlockBytes = 48 << 10;

  const std::byte* from = nullptr;
  int bytes = 0;
};

struct Quantizing {
  ProductInput in;
  Operands operands;
  Prefetch prefetch;
};

void launch_quantize(Stream stream, const Quantizing& quantizing);

/// An RMS norm of whole rows, which may work in place. `weight` and `out` are aligned and padded, as buffers are.
struct FusedNorm {
  static constexpr int kMostColumns = 12288;

  const float* weight = nullptr;
  float epsilon = 0;
  float* out = nullptr;
  int out_stride = 0;
};

void launch_norm_and_quantize(Stream stream, const FusedNorm& norm, const Quantizing& quantizing);

}  // namespace quire::cuda
