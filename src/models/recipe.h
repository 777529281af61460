#pragma once

#include <filesystem>
#include <optional>

#include "formats/config.h"
#include "spec/vision.h"

namespace quire {

inline constexpr PixelNormalization kClipNormalization{.mean = {0.48145466F, 0.4578275F, 0.40821073F},
                                                       .deviation = {0.26862954F, 0.26130258F, 0.27577711F}};
inline constexpr PixelNormalization kNoNormalization{.mean = {0, 0, 0}, .deviation = {1, 1, 1}};

/// A folder's settings for images, from either of the files that `transformers` writes them to.
std::optional<Config> read_preprocessor(const std::filesystem::path& folder);

/// Reads those settings over the recipe that a family gave.
void read_recipe(const Config& preprocessor, Vision& vision);

}  // namespace quire
