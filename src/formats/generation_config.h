#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/index.h"
#include "formats/unread_keys.h"

namespace quire {

/// What a model's publisher says about generating with it. Missing files and keys leave a member empty.
struct GenerationConfig {
  /// From generation_config.json. `"do_sample": false` reads as a temperature of 0.
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;

  /// Every `eos_token_id` of config.json (its text_config too) and generation_config.json.
  std::vector<TokenId> end_tokens;

  /// Spellings by role ("bos_token", "eos_token", "pad_token"...), from tokenizer_config.json and
  /// special_tokens_map.json.
  std::map<std::string, std::string> named_tokens;

  /// Tokens that are never drawn, and those that are not drawn as a reply's first. The second list includes the first.
  /// They need not lie within the vocabulary.
  std::vector<TokenId> suppressed_tokens;
  std::vector<TokenId> suppressed_first_tokens;

  /// The settings that would change a reply, and are not among the above.
  UnreadKeys unapplied;
};

/// Those of `transformers`' GenerationConfig, which older versions also wrote into config.json.
std::span<const HarmlessKey> harmless_generation_keys();

/// From the files named above in a model's folder, or from a GGUF file's keys. Throws Error(bad_file), naming the file
/// and key.
GenerationConfig read_generation_config(const std::filesystem::path& model);

}  // namespace quire
