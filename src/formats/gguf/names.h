#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the names of GGUF files say. A model that is split has the parts STEM-00001-of-0000N.gguf and so on.

namespace quire::gguf {

/// What a repository or folder of several files means by itself.
inline constexpr std::string_view kDefaultTag = "Q4_K_M";

inline constexpr int kMaxParts = 4096;

/// The names of all parts of the model that `name` is a part of, in order. A file that is not split is its only part.
std::vector<std::string> parts_of(const std::string& name);

/// The first part of each model among some files, sorted. Projectors for images, draft heads and importance matrices
/// are no models.
std::vector<std::string> models_among(const std::vector<std::string>& files);

/// The projectors among some files, sorted.
std::vector<std::string> projectors_among(const std::vector<std::string>& files);

/// A file's own name in lower case, without its extension or the number of its part.
std::string plain_stem(const std::string& file);

/// The model whose name has `tag` as whole words, in any case. Of several, it is the one to whose name the others only
/// add words, and there may be none such.
std::optional<std::string> find_tagged(const std::vector<std::string>& models, std::string_view tag);

/// As `find_tagged`. An empty tag means the only model, or else kDefaultTag. Throws Error(bad_file), listing what
/// `holder` has and ending with `way_out`.
std::string choose(const std::vector<std::string>& models, std::string_view tag, std::string_view holder,
                   std::string_view way_out);

/// The relative names of the files in a folder, and in its folders down to `depth` levels below it. Hidden ones are
/// left out, as is what cannot be read.
std::vector<std::string> files_under(const std::filesystem::path& folder, int depth);

/// The GGUF file that a path stands for: the path itself if it is named or starts as one, or else the model in a folder
/// that has no safetensors weights. Throws Error(bad_file) for a folder in which there is no telling which.
std::optional<std::filesystem::path> locate(const std::filesystem::path& model);

}  // namespace quire::gguf
