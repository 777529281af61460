#pragma once

#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

/// As op::LowRank, with the CPU's bits.
struct LowRankRows {
  BatchArrays batch;
  Rows in;
  const float* words = nullptr;  ///< As backend/low_rank.h has them.
  Rows out;
};

void add_low_rank(Stream stream, const LowRankRows& job);

}  // namespace quire::cuda
