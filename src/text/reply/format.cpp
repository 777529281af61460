#include "text/reply/format.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "text/reply/markers.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

struct SyntaxName {
  std::string_view name;
  CallSyntax syntax;
};

/// The first name of each syntax is Quire's own. The others are vLLM's and vllm-mlx's.
constexpr SyntaxName kSyntaxNames[] = {
    {"hermes", CallSyntax::hermes},
    {"qwen", CallSyntax::hermes},
    {"qwen25", CallSyntax::hermes},
    {"qwen3", CallSyntax::hermes},
    {"qwen_xml", CallSyntax::qwen_xml},
    {"qwen3_xml", CallSyntax::qwen_xml},
    {"qwen3_coder", CallSyntax::qwen_xml},
    {"harmony", CallSyntax::harmony},
    {"openai", CallSyntax::harmony},
    {"gpt_oss", CallSyntax::harmony},
    {"glm", CallSyntax::glm},
    {"glm4", CallSyntax::glm},
    {"glm45", CallSyntax::glm},
    {"glm47", CallSyntax::glm},
    {"llama3", CallSyntax::llama3},
    {"llama", CallSyntax::llama3},
    {"llama3_json", CallSyntax::llama3},
    {"llama4_json", CallSyntax::llama3},
    {"mistral", CallSyntax::mistral},
    {"mistral_list", CallSyntax::mistral_list},
    {"lfm2", CallSyntax::lfm2},
    {"gemma4", CallSyntax::gemma4},
    {"plain", CallSyntax::plain},
};

std::vector<std::string> call_markers(CallSyntax syntax) {
  using namespace marker;
  const auto list = [](auto... markers) { return std::vector<std::string>{std::string(markers)...}; };
  switch (syntax) {
    case CallSyntax::harmony:
      return list(kStart, kChannel, kConstrain, kMessage, kMessageEnd, kHarmonyCall, kReturn);
    case CallSyntax::glm:
      return list(kCall, kCallEnd, kKey, kKeyEnd, kValue, kValueEnd);
    case CallSyntax::llama3:
      return list(kPythonTag);
    case CallSyntax::mistral_list:
    case CallSyntax::mistral:
      return list(kMistralCalls, kMistralId, kMistralArguments);
    case CallSyntax::lfm2:
      return list(kLfmCalls, kLfmCallsEnd);
    case CallSyntax::gemma4:
      return list(kGemmaCall, kGemmaCallEnd, kGemmaQuote);
    default:
      return list(kCall, kCallEnd);
  }
}

}  // namespace

CallSyntax call_syntax_named(std::string_view name) {
  std::string spelling(name);
  std::ranges::replace(spelling, '-', '_');
  const auto* found = std::ranges::find(kSyntaxNames, spelling, &SyntaxName::name);
  if (found == std::end(kSyntaxNames)) {
    fail(ErrorKind::bad_setting, "--tool-call-parser '{}' is not one of: {}", name, call_syntax_names());
  }
  return found->syntax;
}

std::string_view name_of(CallSyntax syntax) {
  return std::ranges::find(kSyntaxNames, syntax, &SyntaxName::syntax)->name;
}

std::string call_syntax_names() {
  std::string names = "auto";
  for (const auto& [name, syntax] : kSyntaxNames) {
    if (name == name_of(syntax)) names += fmt::format(", {}", name);
  }
  return names;
}

std::string_view ReplyFormat::call_opening() const {
  switch (syntax) {
    case CallSyntax::harmony:
      return {};
    case CallSyntax::llama3:
      return marker::kPythonTag;
    case CallSyntax::mistral_list:
    case CallSyntax::mistral:
      return marker::kMistralCalls;
    case CallSyntax::lfm2:
      return marker::kLfmCalls;
    case CallSyntax::gemma4:
      return marker::kGemmaCall;
    default:
      return marker::kCall;
  }
}

std::string_view ReplyFormat::before_calls() const {
  if (syntax == CallSyntax::qwen_xml) return "\n\n";
  return syntax == CallSyntax::hermes || syntax == CallSyntax::plain || syntax == CallSyntax::glm ? "\n" : "";
}

std::vector<std::string> ReplyFormat::markers() const {
  std::vector<std::string> all = call_markers(syntax);
  if (think) all.insert(all.end(), {think->open, think->close});
  return all;
}

std::vector<TokenId> ReplyFormat::end_tokens(const Tokenizer& tokenizer) const {
  std::vector<std::string_view> spellings;
  if (syntax == CallSyntax::harmony) spellings = {marker::kHarmonyCall, marker::kReturn};
  if (syntax == CallSyntax::glm) spellings = {"<|observation|>", "<|user|>"};
  if (syntax == CallSyntax::llama3) spellings = {"<|eom_id|>", "<|eot_id|>"};
  if (syntax == CallSyntax::gemma4) spellings = {marker::kGemmaResult, "<turn|>"};
  std::vector<TokenId> tokens;
  for (const std::string_view spelling : spellings) {
    if (const std::optional<TokenId> token = tokenizer.find(spelling)) tokens.push_back(*token);
  }
  return tokens;
}

bool is_mistral_id(std::string_view id) {
  return id.size() == kMistralIdLength && id.find_first_not_of(kMistralIdCharacters) == std::string_view::npos;
}

std::string mistral_id_for(std::string_view text) {
  std::string id;
  for (const std::uint8_t byte : sha256(text)) id += kMistralIdCharacters[byte % kMistralIdCharacters.size()];
  return id.substr(0, kMistralIdLength);
}

}  // namespace quire
