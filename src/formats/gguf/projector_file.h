#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf/metadata.h"

// A GGUF model keeps its encoder of images in a file of its own, the projector, with `mmproj` in its name. Nothing in
// either file names the other, so their names must tell.

namespace quire::gguf {

/// The projector of `model`, which is one of `files`. It lies in the model's folder or, if that is named as the model's
/// name ends, in the one above. It is named as the model is, apart from types; any name will do where there is only one
/// model and one projector. Of several types, BF16 comes first, then F16, F32 and Q8_0. Warns if there is no telling.
std::optional<std::string> projector_among(const std::vector<std::string>& files, const std::string& model);

/// The same, on disk.
std::optional<std::filesystem::path> projector_beside(const std::filesystem::path& model);

bool is_projector(const Metadata& metadata);

/// Throws Error(bad_file) for a projector that was given as a model.
void refuse_projector(const Metadata& metadata);

/// Says why a model goes without a projector that was found for it.
void warn_of_text_only(std::string_view reason);

}  // namespace quire::gguf
