#pragma once

#include <filesystem>

#include "models/model.h"

namespace quire {

/// If the model's config names no quantisation, takes it from whichever of `kQuantizationFiles` in `folder` does.
/// Throws Error(bad_file) for one that is not supported.
void read_quantization_beside(const std::filesystem::path& folder, Model& model);

}  // namespace quire
