#pragma once

#include <cstdint>

#include "backend/cuda/runtime.h"

namespace quire::cuda {

/// Each runs one part of device.cuh in one warp.
enum class Probe {
  mma_k32_s8_s8,
  mma_k32_s8_u8,
  mma_k32_u8_s8,
  mma_k32_u8_u8,
  mma_k16_s8_s8,
  mma_k16_s8_u8,
  mma_k16_u8_s8,
  mma_k16_u8_u8,
  mma_f16,
  mma_bf16,
  load_matrices,  ///< Row r is lane r's `a`. Gives 1, 2 and then 4 matrices.
  load_transposed,
  shuffles,
  bytes,
  conversions,
  copies,
};

struct alignas(16) ProbeLane {
  std::uint32_t a[4];
  std::uint32_t b[2];
  std::uint32_t c[4];
  std::uint32_t out[8];
};

void run_probe(Stream stream, Probe probe, ProbeLane* lanes);

}  // namespace quire::cuda
