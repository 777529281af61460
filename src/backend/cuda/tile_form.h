#pragma once

#include <cstdint>
#include <vector>

#include "backend/cuda/kernels/retile.h"
#include "backend/packing.h"

namespace quire::cuda {

constexpr std::size_t strip_bytes(const TileForm& form, int columns) {
  return strip_header_bytes(form) + static_cast<std::size_t>(divide_up(columns, tile_columns(form))) * form.bytes;
}

/// For a matrix of so many columns. Its codebook has no entries yet.
TileForm tile_form_of(PackedForm packed, int columns);

/// For one band of a matrix whose panels start at `panels`. It has no bias yet.
Retiling retiling_of(const PackedMatrix::Band& band, int columns, const std::byte* panels, std::byte* strips);

/// A format's codebook, as TileCodebook::entries has it.
std::vector<std::uint16_t> tile_codebook_entries(WeightFormat format);

}  // namespace quire::cuda
