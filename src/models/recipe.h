#pragma once

#include <filesystem>
#include <optional>

#include "formats/config.h"
#include "spec/vision.h"

namespace quire {

/// A folder's settings for images, from either of the files that `transformers` writes them to.
std::optional<Config> read_preprocessor(const std::filesystem::path& folder);

/// Reads those settings over the recipe that a family gave.
void read_recipe(const Config& preprocessor, Vision& vision);

}  // namespace quire
