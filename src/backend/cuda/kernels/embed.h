#pragma once

#include "backend/cuda/kernels/step.h"
#include "backend/cuda/kernels/weight_tiles.h"

// Reads rows of the matrices that products use, so that tied embeddings are held once. A row that the table lacks is
// read as zeros.

namespace quire::cuda {

struct EmbedArguments {
  BatchArrays batch;
  DeviceArray<Band> table;
  float scale = 1;
  Rows out;
};

void embed_rows(Stream stream, const EmbedArguments& arguments);

struct BlendArguments {
  const BlendInfo* blends = nullptr;  ///< One for each row.
  DeviceArray<Band> table;
  Rows out;
};

void add_blends(Stream stream, const BlendArguments& arguments);

}  // namespace quire::cuda
