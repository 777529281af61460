#include "chat/infill.h"

#include <algorithm>
#include <array>

namespace quire {

struct InfillFormat::Spelling {
  std::string_view prefix;
  std::string_view suffix;
  std::string_view middle;  ///< Or empty.
  bool has_suffix_first = false;
};

namespace {

constexpr auto kFileSeparators = std::to_array<std::string_view>({"<|file_sep|>", "<file_sep>", "<|file_separator|>"});

/// A model that is tuned for chats may not have these among its end tokens.
constexpr auto kEndsOfMiddles = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|fim_pad|>", "<fim_pad>", "<|repo_name|>", "<repo_name>", "▁<EOT>"});

}  // namespace

std::optional<InfillFormat> InfillFormat::find(const Tokenizer& tokenizer) {
  static constexpr auto kSpellings = std::to_array<Spelling>({
      {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},        // Qwen, Granite 4, CodeGemma
      {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},              // StarCoder, Granite 3
      {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},        // DeepSeek
      {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},     // GLM
      {"▁<PRE>", "▁<SUF>", "▁<MID>"},                                // Code Llama
      {"<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", true},  // Seed-Coder
      {"[PREFIX]", "[SUFFIX]", "", true},                            // Codestral
  });
  const auto has = [&](std::string_view marker) { return marker.empty() || tokenizer.find(marker).has_value(); };
  for (const Spelling& spelling : kSpellings) {
    if (has(spelling.prefix) && has(spelling.suffix) && has(spelling.middle)) return InfillFormat(tokenizer, spelling);
  }
  return std::nullopt;
}

InfillFormat::InfillFormat(Tokenizer tokenizer, const Spelling& spelling)
    : tokenizer_(std::move(tokenizer)), spelling_(&spelling) {
  const auto add = [&](std::string_view marker) {
    const std::optional<TokenId> token = marker.empty() ? std::nullopt : tokenizer_.find(marker);
    if (token) markers_.push_back(*token);
    return token.has_value();
  };
  for (const std::string_view marker : {spelling.prefix, spelling.suffix, spelling.middle}) add(marker);
  for (const std::string_view marker : kEndsOfMiddles) add(marker);
  for (const std::string_view marker : kFileSeparators) {
    if (add(marker)) file_separator_ = marker;
  }
}

std::vector<TokenId> InfillFormat::encode(std::string_view prefix, const Infill& infill,
                                          std::size_t most_tokens) const {
  std::string text;
  std::vector<ByteRange> literal;
  const auto append = [&](std::string_view marker, std::string_view own) {
    text += marker;
    if (!own.empty()) literal.push_back({text.size(), text.size() + own.size()});
    text += own;
  };
  for (const auto& [name, content] : infill.context) append(file_separator_, fmt::format("{}\n{}\n", name, content));
  if (!infill.context.empty()) append(file_separator_, "\n");
  if (spelling_->has_suffix_first) append(spelling_->suffix, infill.suffix);
  append(spelling_->prefix, prefix);
  if (!spelling_->has_suffix_first) append(spelling_->suffix, infill.suffix);
  text += spelling_->middle;

  std::vector<TokenId> tokens =
      tokenizer_.encode(text, {.literal = literal, .reserved = markers_, .most_tokens = most_tokens});
  const std::vector<TokenId>& opening = tokenizer_.frame().before;
  tokens.insert(tokens.begin(), opening.begin(), opening.end());
  return tokens;
}

}  // namespace quire
