#pragma once

#include "spec/weight_format.h"

namespace quire {

/// Writes the `columns` values of one of `rows`, as the format's own tools compute them in f32.
void dequantize_row(const StoredRows& rows, int index, int columns, float* out);

}  // namespace quire
