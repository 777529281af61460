#pragma once

#include <cstddef>

#include "spec/weight_codes.h"

namespace quire {

/// `RowCodes::read` for the formats whose scales lie in tensors of their own.
void read_grid_row(const StoredRows& rows, int index, RowCodes& row);

/// The zero point of a tile, as a code.
int zero_point_of(const StoredRows& rows, std::size_t tile_row, int tile_column);

}  // namespace quire
