#pragma once

#include "backend/cpu/kernels.h"

namespace quire::cpu {

/// Writes the bytes that `pack_row_by_row` would, but all rows at once. That takes 32 rows of one part, which
/// keep their format and have a RepackPlan. For any other it writes nothing, and gives false.
bool try_repack(const Kernels& kernels, const MatrixSource& source, const Panel& panel);

}  // namespace quire::cpu
