#include "text/bpe/bert_steps.h"

#include <fmt/format.h>

#include "text/bpe/unicode_tables.h"

namespace quire::bpe {
namespace {

constexpr std::string_view kControls = R"([\x{0}-\x{8}\x{B}\x{C}\x{E}-\x{1F}\x{7F}-\x{9F}\x{FFFD}\p{Cf}\p{Co}])";
constexpr std::string_view kChinese =
    R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF})"
    R"(\x{2F800}-\x{2FA1F}])";

}  // namespace

void normalize_as_bert(const BertNormalizing& options, Normalizer& normalizer) {
  auto& steps = normalizer.steps;
  const auto replace = [&](std::string_view regex, const char* content) {
    steps.emplace_back(Normalizer::Replace{Pattern::regex(regex), content});
  };
  if (options.cleans) {
    replace(kControls, "");
    replace(R"([\s&&[^ ]])", " ");
  }
  if (options.isolates_chinese) replace(fmt::format("(?={0})|(?<={0})", kChinese), " ");
  if (options.strips_accents) {
    steps.emplace_back(NormalForm{});
    replace(R"(\p{Mn})", "");
  }
  if (options.lowers) steps.emplace_back(Normalizer::Lowercase{});
}

void split_at_white_space(PreTokenizer& pre_tokenizer) {
  pre_tokenizer.steps.emplace_back(
      PreTokenizer::Split{Pattern::regex(R"(\s+)"), PreTokenizer::Split::Behavior::removed});
}

void split_at_punctuation(PreTokenizer::Split::Behavior behavior, PreTokenizer& pre_tokenizer) {
  const std::string regex = fmt::format(R"([\p{{P}}{}](?<![{}]))", kMorePunctuation, kNotPunctuation);
  pre_tokenizer.steps.emplace_back(PreTokenizer::Split{Pattern::regex(regex), behavior});
}

void decode_word_pieces(std::string_view continuation, bool tidies, Decoder& decoder) {
  const std::string spaced = tidies ? "^(?![.?!,])" : "^";
  decoder.rewrites.emplace_back(Decoder::Replace{Pattern::regex(spaced), " ", /*removes_in_first_token=*/true});
  decoder.rewrites.emplace_back(Decoder::Replace{Pattern::string(fmt::format(" {}", continuation)), ""});
}

}  // namespace quire::bpe
