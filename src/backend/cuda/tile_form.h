#pragma once

#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/packing.h"

namespace quire::cuda {

constexpr int tile_columns(const TileForm& form) {
  return form.arithmetic == Arithmetic::floats ? kFloatTileColumns : kCodeTileColumns;
}

TileForm tile_form_of(PackedForm packed);

}  // namespace quire::cuda
