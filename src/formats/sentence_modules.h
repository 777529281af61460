#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// The files in which `sentence-transformers` says how a model's hidden states become an embedding.
inline constexpr std::string_view kModulesFile = "modules.json";
inline constexpr std::string_view kTransformerSettingsFile = "sentence_bert_config.json";
inline constexpr std::string_view kPromptsFile = "config_sentence_transformers.json";

struct SentenceModule {
  std::string type;    ///< Its class, without the package: "Pooling".
  std::string folder;  ///< Directly within the model's; or empty for that itself.
};

/// In order; or none, if the model's folder has no list. It may have 16 entries. Throws Error(bad_file).
std::vector<SentenceModule> read_sentence_modules(const std::filesystem::path& folder);

}  // namespace quire
