#include "formats/generation_config.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>

#include "formats/config.h"
#include "formats/gguf/files.h"
#include "formats/gguf/names.h"
#include "formats/gguf/tokens.h"
#include "formats/tokenizer_files.h"

namespace quire {
namespace {

using NamedTokens = std::map<std::string, std::string>;

constexpr auto kHarmlessGenerationKeys = std::to_array<HarmlessKey>({
    // Settings, with the values at which they do nothing.
    {"forced_*_token_id", {"[]"}},
    {"temperature", {"1"}},
    {"top_k", {"0", "50"}},
    {"top_p", {"1"}},
    {"top_h", {"1"}},
    {"typical_p", {"1"}},
    {"*repetition_penalty", {"1"}},
    {"guidance_scale", {"1"}},
    {"num_beams", {"1"}},
    // These only qualify a beam search, or a setting that would be named itself.
    {"num_beam_groups"},
    {"diversity_penalty"},
    {"length_penalty"},
    {"early_stopping"},
    {"renormalize_logits"},
    {"remove_invalid_values"},
    // A request decides these. `max_length` restates the context.
    {"do_sample"},
    {"max_length"},
    {"num_return_sequences"},
    {"output_attentions"},
    {"output_hidden_states"},
    {"output_logits"},
    {"output_scores"},
    {"return_dict*"},
    // Speed and memory.
    {"use_cache"},
    {"cache_implementation"},
    {"cache_config"},
    {"max_cache_len"},
    {"*compile*"},
    {"attn_implementation"},
    {"continuous_batching_config"},
    {"prefill_chunk_size"},
    {"low_memory"},
    {"*assistant*"},
    {"*mtp*"},
    {"target_lookbehind"},
    {"prompt_lookup_num_tokens"},
    {"max_matching_ngram_size"},
    {"speculation_type"},
    // Bookkeeping. The tokenizer and the template place the special tokens.
    {"_*"},
    {"*_version"},
    {"*_token_id"},
    {"trust_remote_code"},
});

/// A file that is not there reads as empty; a link to nothing is an error.
Config read_if_present(const std::filesystem::path& file) {
  std::error_code ignored;
  const bool present = std::filesystem::exists(std::filesystem::symlink_status(file, ignored));
  return present ? Config::read(file) : Config::parse("{}", file.string());
}

std::optional<float> find_within(const Config& config, std::string_view key, double most) {
  const std::optional<double> value = config.find<double>(key);
  if (!value) return std::nullopt;
  if (*value < 0 || *value > most) config.reject(key, fmt::format("must be from 0 to {:g}, not {:g}", most, *value));
  return static_cast<float>(*value);
}

void read_sampling(const Config& config, GenerationConfig& result) {
  constexpr double kAnyFloat = std::numeric_limits<float>::max();
  result.temperature = config.get("do_sample", true) ? find_within(config, "temperature", kAnyFloat) : 0.0F;
  config.ignore({"temperature"});
  result.top_p = find_within(config, "top_p", 1);
  result.top_k = config.find<int>("top_k");
  result.min_p = find_within(config, "min_p", 1);
  result.repetition_penalty = find_within(config, "repetition_penalty", kAnyFloat);
  result.suppressed_tokens = config.get<std::vector<int>>("suppress_tokens", {});
  result.suppressed_first_tokens = config.get<std::vector<int>>("begin_suppress_tokens", {});
  std::ranges::copy(result.suppressed_tokens, std::back_inserter(result.suppressed_first_tokens));
}

void add_end_tokens(const Config& config, std::vector<TokenId>& tokens) {
  for (const int token : config.get<std::vector<int>>("eos_token_id", {})) {
    // Some configs write -1 for none.
    if (token >= 0 && std::ranges::find(tokens, token) == tokens.end()) tokens.push_back(token);
  }
}

/// Adds the roles that `tokens` lacks. Keys such as `add_bos_token` end like a role, but hold no spelling.
void add_named_tokens(const Config& config, NamedTokens& tokens) {
  for (const std::string& role : config.keys()) {
    if (!role.ends_with("_token")) continue;
    if (config.is_string(role)) tokens.emplace(role, config.get<std::string>(role));
    if (config.is_section(role)) tokens.emplace(role, config.section(role)->get<std::string>("content"));
  }
}

NamedTokens read_named_tokens(const std::filesystem::path& folder) {
  const Config tokenizer = read_if_present(folder / "tokenizer_config.json");
  const Config map = read_if_present(folder / "special_tokens_map.json");
  // As in transformers, the map overrides only those configs that are too old to list their added tokens.
  const bool map_wins = !tokenizer.mentions("added_tokens_decoder");
  NamedTokens tokens;
  add_named_tokens(map_wins ? map : tokenizer, tokens);
  add_named_tokens(map_wins ? tokenizer : map, tokens);
  for (const std::string_view key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (tokenizer.is_section(key)) add_named_tokens(*tokenizer.section(key), tokens);
  }
  // Mistral's own tokenizer comes without a config, and its roles are fixed.
  if (std::error_code ignored; std::filesystem::exists(folder / kTekkenFile, ignored)) {
    tokens.insert({{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  }
  return tokens;
}

GenerationConfig read_folder(const std::filesystem::path& folder) {
  const Config model = read_if_present(folder / "config.json");
  const Config generation = read_if_present(folder / "generation_config.json");

  GenerationConfig result;
  read_sampling(generation, result);
  add_end_tokens(model, result.end_tokens);
  if (const std::optional<Config> text = model.section("text_config")) add_end_tokens(*text, result.end_tokens);
  add_end_tokens(generation, result.end_tokens);
  result.named_tokens = read_named_tokens(folder);
  result.unapplied = generation.unread().without({kHarmlessGenerationKeys});
  return result;
}

}  // namespace

std::span<const HarmlessKey> harmless_generation_keys() {
  return kHarmlessGenerationKeys;
}

GenerationConfig read_generation_config(const std::filesystem::path& model) {
  const std::optional<std::filesystem::path> file = gguf::locate(model);
  return file ? gguf::read_generation_config(gguf::Files(*file).metadata()) : read_folder(model);
}

}  // namespace quire
