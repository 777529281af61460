#include "formats/gguf/tokens.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include <fmt/core.h>

#include "base/utf8.h"

namespace quire::gguf {
namespace {

/// A file names at most three end tokens, where a model may have more. These are known by their spelling.
constexpr auto kEndSpellings = std::to_array<std::string_view>({"<|im_end|>",
                                                                "<|endoftext|>",
                                                                "<|eot_id|>",
                                                                "<|eom_id|>",
                                                                "<|end_of_text|>",
                                                                "<end_of_turn>",
                                                                "<eos>",
                                                                "<turn|>",
                                                                "<|tool_response>",
                                                                "<|return|>",
                                                                "<|call|>",
                                                                "<|end|>",
                                                                "</s>",
                                                                "<EOT>",
                                                                "<end_of_utterance>",
                                                                "<｜end▁of▁sentence｜>",
                                                                "<|eot|>",
                                                                "[EOS]",
                                                                "[EOT]",
                                                                "[e~[",
                                                                "<seed:eos>",
                                                                "<|END_OF_TURN_TOKEN|>",
                                                                "<|observation|>"});

/// The first three only qualify settings that would be named themselves. Quire's penalty has no window.
constexpr auto kHarmlessSamplingKeys =
    std::to_array<HarmlessKey>({{"xtc_threshold"}, {"mirostat_tau"}, {"mirostat_eta"}, {"penalty_last_n", {"-1"}}});
constexpr std::array kMootWithoutPenalty{HarmlessKey{"penalty_last_n"}};

std::optional<float> find_within(const Metadata& metadata, std::string_view name, double most) {
  const std::string key = fmt::format("general.sampling.{}", name);
  const std::optional<double> value = metadata.find<double>(key);
  if (!value) return std::nullopt;
  if (*value < 0 || *value > most) metadata.reject(key, fmt::format("must be from 0 to {:g}, not {:g}", most, *value));
  return static_cast<float>(*value);
}

std::vector<TokenId> find_end_tokens(const Metadata& metadata, const std::vector<Token>& tokens) {
  std::vector<TokenId> ends;
  const auto add = [&](std::optional<TokenId> token) {
    if (token && std::ranges::count(ends, *token) == 0) ends.push_back(*token);
  };
  for (const std::string_view role : {"eos", "eot", "eom"}) add(find_role(metadata, role, tokens.size()));

  // GPT-OSS ends its thinking with <|end|>, and goes on. For Gemma, </s> closes an HTML element.
  const bool goes_on_after_end = std::ranges::count(tokens, "<|return|>", &Token::spelling) > 0;
  // GLM has no token for the end of a turn, and starts the next one instead.
  const bool ends_at_user = std::ranges::count(tokens, "<|observation|>", &Token::spelling) > 0;
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    const auto [spelling, kind] = tokens[id];
    const bool is_marker = kind == TokenKind::control || (kind == TokenKind::user_defined && spelling != "</s>");
    if (!is_marker || (spelling == "<|end|>" && goes_on_after_end)) continue;
    if (std::ranges::count(kEndSpellings, spelling) > 0 || (spelling == "<|user|>" && ends_at_user)) add(id);
  }
  return ends;
}

}  // namespace

std::vector<Token> read_tokens(const Metadata& metadata) {
  constexpr std::string_view kKindsKey = "tokenizer.ggml.token_type";
  const auto spellings = metadata.get<std::vector<std::string_view>>("tokenizer.ggml.tokens");
  const auto kinds = metadata.get(kKindsKey, std::vector(spellings.size(), static_cast<int>(TokenKind::normal)));
  if (kinds.size() != spellings.size()) {
    metadata.reject(kKindsKey, fmt::format("has {} entries for {} tokens", kinds.size(), spellings.size()));
  }
  std::vector<Token> tokens;
  tokens.reserve(spellings.size());
  for (const std::string_view spelling : spellings) {
    const std::size_t id = tokens.size();
    const auto kind = static_cast<TokenKind>(kinds[id]);
    if (kind < TokenKind::normal || kind > TokenKind::byte) {
      metadata.reject(kKindsKey, fmt::format("gives token {} the unknown type {}", id, kinds[id]));
    }
    // Older converters gave their padding other types.
    const bool pads = spelling.empty() || (spelling.starts_with("[PAD") && spelling == fmt::format("[PAD{}]", id));
    tokens.push_back({spelling, pads || !utf8::is_valid(spelling) ? TokenKind::unused : kind});
  }
  return tokens;
}

std::optional<TokenId> find_role(const Metadata& metadata, std::string_view role, std::size_t count) {
  // Some files write the largest unsigned number for none.
  const double id = metadata.get(fmt::format("tokenizer.ggml.{}_token_id", role), -1.0);
  return id >= 0 && id < static_cast<double>(count) ? std::optional(static_cast<TokenId>(id)) : std::nullopt;
}

GenerationConfig read_generation_config(const Metadata& metadata) {
  constexpr double kAnyFloat = std::numeric_limits<float>::max();
  const std::vector<Token> tokens = read_tokens(metadata);
  GenerationConfig result{.temperature = find_within(metadata, "temp", kAnyFloat),
                          .top_p = find_within(metadata, "top_p", 1),
                          .top_k = metadata.find<int>("general.sampling.top_k"),
                          .min_p = find_within(metadata, "min_p", 1),
                          .repetition_penalty = find_within(metadata, "penalty_repeat", kAnyFloat),
                          .end_tokens = find_end_tokens(metadata, tokens)};
  constexpr auto kNames = std::to_array<std::pair<const char*, const char*>>({{"bos", "bos_token"},
                                                                              {"eos", "eos_token"},
                                                                              {"unknown", "unk_token"},
                                                                              {"seperator", "sep_token"},  // As spelt.
                                                                              {"padding", "pad_token"},
                                                                              {"mask", "mask_token"}});
  for (const auto& [role, name] : kNames) {
    const std::optional<TokenId> id = find_role(metadata, role, tokens.size());
    if (id && tokens[*id].kind != TokenKind::unused) result.named_tokens.emplace(name, tokens[*id].spelling);
  }
  result.suppressed_tokens = metadata.get<std::vector<int>>("tokenizer.ggml.suppress_tokens", {});
  result.suppressed_first_tokens = result.suppressed_tokens;
  result.unapplied = metadata.unread("general.sampling.").without({kHarmlessSamplingKeys});
  if (result.repetition_penalty.value_or(1) == 1) result.unapplied = result.unapplied.without({kMootWithoutPenalty});
  return result;
}

}  // namespace quire::gguf
