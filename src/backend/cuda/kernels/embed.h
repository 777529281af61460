#pragma once

#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

struct EmbedArguments {
  BatchArrays batch;
  const float* table = nullptr;
  float scale = 1;
  Rows out;
};

void embed_rows(Stream stream, const EmbedArguments& arguments);

}  // namespace quire::cuda
