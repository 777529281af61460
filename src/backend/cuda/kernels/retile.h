#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/cuda/runtime.h"

namespace quire::cuda {

/// Where things lie in one of the CPU's panels (backend/packing.h), and what its codes and factors count from.
struct PanelForm {
  std::size_t bytes = 0;
  int blocks = 0;
  int span_blocks = 0;
  int block_bytes = 0;

  // Of a header. A size of 0 is for what the format lacks.
  int header_bytes = 0;
  int scale_bytes = 0;
  int offset_bytes = 0;
  int factors_at = 0;
  int factor_bits = 0;
  int high_bits_at = 0;

  int tile_groups = 0;  ///< That have factors of their own, in a row of a tile.
  int zero = 0;         ///< As in Coding, as is the next.
  int factor_zero = 0;
};

/// Turns a band's panels into its strips, and copies any bias. The strips get StripPacker's bytes, but floats get no
/// header, so that only the chained product can read them.
struct Retiling {
  PanelForm from;
  TileForm to;
  int rows = 0;
  const std::byte* panels = nullptr;
  std::byte* strips = nullptr;
  std::size_t strip_bytes = 0;
  const float* from_bias = nullptr;
  float* to_bias = nullptr;
};

void launch_retile(Stream stream, const Retiling& retiling);

}  // namespace quire::cuda
