#pragma once

#include <cstdint>
#include <vector>

#include "backend/cuda/kernels/weight_tiles.h"
#include "backend/packing.h"

namespace quire::cuda {

constexpr int tile_columns(const TileForm& form) {
  return form.arithmetic == Arithmetic::floats ? kFloatTileColumns : kCodeTileColumns;
}

constexpr std::size_t strip_bytes(const TileForm& form, int columns) {
  return (form.arithmetic == Arithmetic::floats ? kFloatStripHeaderBytes : 0) +
         static_cast<std::size_t>(divide_up(columns, tile_columns(form))) * form.bytes;
}

/// For a matrix of so many columns. Its codebook has no entries yet.
TileForm tile_form_of(PackedForm packed, int columns);

/// A format's codebook, as TileCodebook::entries has it.
std::vector<std::uint16_t> tile_codebook_entries(WeightFormat format);

}  // namespace quire::cuda
