#pragma once

#include <filesystem>

#include "spec/weight_format.h"
#include "support/support.h"

namespace quire::testing {

/// Writes to `copy` a model whose weights are those that quantising to `format` gives, but stored as floats. Q8_0 and
/// Q4_0 are rounded here, by their definitions; K-quants by the engine's search. Each rounded weight is multiplied by
/// `gain`.
void write_rounded_model(const std::filesystem::path& model, WeightFormat format, const ScratchFolder& copy,
                         float gain = 1);

}  // namespace quire::testing
