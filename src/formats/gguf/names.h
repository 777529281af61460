#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the names of GGUF files say. A model that is split has the parts STEM-00001-of-0000N.gguf and so on.

namespace quire::gguf {

/// What a repository or folder of several files means by itself, and what it means if it has no such file.
inline constexpr std::string_view kDefaultTag = "Q4_K_M";
inline constexpr std::string_view kSecondDefaultTag = "Q8_0";

inline constexpr int kMaxParts = 4096;

/// The names of all parts of the model that `name` is a part of, in order. A file that is not split is its only part.
std::vector<std::string> parts_of(const std::string& name);

/// The first part of each model among some files, sorted. Projectors for images, draft heads and importance matrices
/// are no models, and neither is anything in a folder named for them, such as MTP.
std::vector<std::string> models_among(const std::vector<std::string>& files);

/// The projectors among some files, sorted.
std::vector<std::string> projectors_among(const std::vector<std::string>& files);

/// A file's own name in lower case, without its extension or the number of its part.
std::string plain_stem(const std::string& file);

/// The model that `tag` is a part of, or whose name has `tag` as whole words, in any case. Of several, it is the one to
/// whose name the others only add words, and there may be none such. A draft model that lies beside a model counts only
/// if the tag says so.
std::optional<std::string> find_tagged(const std::vector<std::string>& models, std::string_view tag);

/// The only model, or else the one with the default tag.
std::optional<std::string> find_default(const std::vector<std::string>& models);

/// A tag that picks `model` from `models`: its type if that does, such as UD-Q4_K_XL, or else its whole name.
std::string tag_of(const std::string& model, const std::vector<std::string>& models);

/// As `find_tagged`, or `find_default` for an empty tag. Throws Error(bad_file), listing what `holder` has and ending
/// with `way_out`.
std::string choose(const std::vector<std::string>& models, std::string_view tag, std::string_view holder,
                   std::string_view way_out);

/// The relative names of the files in a folder, and in its folders down to `depth` levels below it. Hidden ones are
/// left out, as is what cannot be read.
std::vector<std::string> files_under(const std::filesystem::path& folder, int depth);

/// The GGUF file that a path stands for: the path itself if it is named or starts as one, or else the model in a folder
/// that has no safetensors weights. Throws Error(bad_file) for a folder in which there is no telling which.
std::optional<std::filesystem::path> locate(const std::filesystem::path& model);

}  // namespace quire::gguf
