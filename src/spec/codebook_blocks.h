#pragma once

#include <cstdint>

#include "spec/weight_codes.h"

namespace quire {

/// Takes apart the block of a GGUF format with a codebook that is one span of a row. It leaves `row.codes` alone.
void read_codebook_block(const std::uint8_t* block, int span, RowCodes& row);

}  // namespace quire
