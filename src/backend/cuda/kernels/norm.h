#pragma once

#include "backend/cuda/kernels/step.h"
#include "backend/program.h"

namespace quire::cuda {

/// One Norm or LayerNorm.
struct NormPart {
  Rows in;
  const float* weight = nullptr;
  const float* bias = nullptr;  ///< Only a LayerNorm has one.
  float epsilon = 0;
  Rows out;
};

/// Norms of runs of one width, of which none writes what another uses, and what follows them.
struct Norms {
  static constexpr int kMostParts = 8;  ///< The groups of a Mamba layer.

  /// A run lies in shared memory.
  static constexpr int kMostWidth = kMostSharedBytes / sizeof(float) - 4;

  int width = 0;
  int part_count = 0;
  NormPart parts[kMostParts];

  // These are only for a single part, and may have no data.
  Rows gate;  ///< out *= activation(gate)
  Activation activation = Activation::none;
  Rows sum;  ///< sum += out
};

void normalize_rows(Stream stream, const Norms& norms);

}  // namespace quire::cuda
