#include "text/bpe/gguf_words.h"

#include <algorithm>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "text/bpe/pipeline.h"
#include "text/bpe/unicode_tables.h"

namespace quire::bpe {
namespace {

struct Known {
  std::vector<std::string_view> names;
  std::vector<std::string> regexes;  ///< Each cuts the pieces that the one before gives.
  WordRules rules;
};

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kOneDigit = R"(\p{N})";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";
constexpr std::string_view kThousands = R"(\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2})";

/// A word is a run of `letters`.
std::string plain_words(std::string_view letters, std::string_view number) {
  return fmt::format(R"({0}|{1}[{2}]+|{3}| ?[^\s{2}\p{{N}}]+[\r\n]*|{4})", kContraction, kLead, letters, number,
                     kSpaces);
}

/// A word ends where a capital follows a small letter. `only` narrows the classes of both.
std::string cased_letters(std::string_view ending, std::string_view only = "") {
  return fmt::format(R"({0}[{1}{4}]*[{2}{4}]+{3}|{0}[{1}{4}]+[{2}{4}]*{3})", kLead, R"(\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M})",
                     R"(\p{Ll}\p{Lm}\p{Lo}\p{M})", ending, only);
}

std::string cased_words(std::string_view ending, std::string_view number) {
  return fmt::format(R"({}|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{})", cased_letters(ending), number, kSpaces);
}

std::vector<Known> known_rules() {
  const std::string gpt2(kByteLevelWords);
  const std::string llama3 = plain_words(R"(\p{L})", kThreeDigits);
  const std::string qwen2 = plain_words(R"(\p{L})", kOneDigit);
  const std::string gpt4o = cased_words(fmt::format("{}?", kContraction), kThreeDigits);
  const std::string digits = fmt::format(R"([\p{{N}}{}])", kMoreDigits);
  const std::string seed =
      fmt::format(R"({}|{}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+|{})", kContraction, kLead, kSpaces);
  const std::string deepseek3 =
      R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" +
      std::string(kSpaces);
  return {
      {{"llama-bpe", "llama3", "llama-v3", "lfm2", "midm-2.0"}, {llama3}, {.ignore_merges = true, .adds_bos = true}},
      {{"glm4", "glm5", "smaug-bpe"}, {llama3}, {.ignore_merges = true}},
      {{"chatglm-bpe", "dbrx"}, {llama3}},
      {{"qwen2", "deepseek-r1-qwen"}, {qwen2}, {.composes = true}},
      {{"stablelm2", "megrez", "kormo", "solar-open"}, {qwen2}},
      {{"qwen35"}, {plain_words(R"(\p{L}\p{M})", kOneDigit)}, {.composes = true}},
      {{"seed-coder"}, {seed}, {.composes = true}},
      {{"tekken", "pixtral"}, {cased_words("", kOneDigit)}, {.ignore_merges = true, .adds_bos = true}},
      {{"tekken-num3"}, {cased_words("", kThousands)}, {.ignore_merges = true, .adds_bos = true}},
      {{"gpt-4o", "llama4"}, {gpt4o}, {.ignore_merges = true}},
      {{"kanana2"}, {gpt4o}},
      {{"minimax-m2"}, {gpt4o}, {.composes = true}},
      {{"kimi-k2"}, {kimi_words()}, {.ignore_merges = true, .ranks_by_id = true}},
      {{"smollm", "starcoder", "refact", "minerva-7b"}, {digits, gpt2}},
      {{"command-r"}, {digits, gpt2}, {.composes = true}},
      {{"gpt-2", "phi-2", "granite-docling", "gigachat", "a.x-4.0", "mellum", "trillion"}, {gpt2}},
      {{"mpt", "olmo"}, {gpt2}, {.composes = true}},
      {{"deepseek-v3", "joyai-llm"}, {std::string(kThreeDigits), "[\u4E00-\u9FA5\u3040-\u30FF]+", deepseek3}},
      {{"deepseek-coder"},
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u0800-\u9FA5\uAC00-\uD7FF]+", std::string(kOneDigit)}},
      {{"default"}, {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

std::string kimi_words() {
  return fmt::format(R"(\p{{Han}}+|{}|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})",
                     cased_letters(fmt::format("{}?", kContraction), R"(&&[^\p{Han}])"), kThreeDigits, kSpaces);
}

WordRules read_word_rules(const gguf::Metadata& metadata) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  const std::optional<std::string_view> name = metadata.find<std::string_view>(kKey);
  if (!name) metadata.reject(kKey, "is missing, so there is no telling how to cut words; use a newer conversion");
  std::vector<std::string_view> names;
  for (auto& [own_names, regexes, rules] : known_rules()) {
    names.insert(names.end(), own_names.begin(), own_names.end());
    if (std::ranges::count(own_names, *name) == 0) continue;
    auto& steps = rules.pre_tokenizer.steps;
    for (const std::string& regex : regexes) steps.emplace_back(PreTokenizer::Split{Pattern::regex(regex)});
    steps.emplace_back(PreTokenizer::SpellBytes{});
    return std::move(rules);
  }
  metadata.reject(kKey,
                  fmt::format("is '{}', but the supported pre-tokenizers are {}; use the model's safetensors release",
                              gguf::shown(*name), fmt::join(names, ", ")));
}

}  // namespace quire::bpe
