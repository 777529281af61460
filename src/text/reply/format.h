#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace quire {

class Tokenizer;

/// How a model writes a tool call. docs/reference/tool-calling.md shows each.
enum class CallSyntax { plain, hermes, qwen_xml, harmony, glm, llama3, mistral_list, mistral, lfm2, gemma4 };

/// Takes Quire's names and vLLM's. Throws Error(bad_setting), listing them.
CallSyntax call_syntax_named(std::string_view name);

std::string_view name_of(CallSyntax syntax);

/// Quire's names, for a flag's help.
std::string call_syntax_names();

/// The tags around a model's thoughts.
struct ThinkTags {
  std::string opening() const { return open + label; }

  std::string open;
  std::string close;
  std::string padding;  ///< What the template puts between each tag and the thoughts.
  std::string after;    ///< What it puts between the closing tag and the answer.
  std::string label;    ///< A word that follows the opening tag.
};

/// How a model lays out its replies.
struct ReplyFormat {
  CallSyntax syntax = CallSyntax::plain;
  std::optional<ThinkTags> think;  ///< Harmony has channels instead.

  /// Details of the template, which forced calls follow so that their history renders as it was written.
  bool breaks_lines = false;    ///< GLM's tags each start a line.
  bool python_scalars = false;  ///< Qwen's XML has `True` and `None`.
  bool python_null = false;     ///< Gemma's has `None`.
  bool labels_calls = false;    ///< Mistral's calls hold an id.

  bool thinks() const { return think || syntax == CallSyntax::harmony; }

  bool is_mistral() const { return syntax == CallSyntax::mistral || syntax == CallSyntax::mistral_list; }

  /// The marker with which a call opens. Harmony has none, and Llama's is optional.
  std::string_view call_opening() const;

  /// What templates put between a turn's text and its first call.
  std::string_view before_calls() const;

  /// All that gives a reply its structure. A tokenizer may have any of them as a special token.
  std::vector<std::string> markers() const;

  /// The tokens that end a turn in this format, which a model's config does not always list.
  std::vector<TokenId> end_tokens(const Tokenizer& tokenizer) const;
};

inline constexpr std::size_t kMistralIdLength = 9;
inline constexpr std::string_view kMistralIdCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// Whether Mistral's templates take it.
bool is_mistral_id(std::string_view id);

/// Such an id, always the same for one `text`.
std::string mistral_id_for(std::string_view text);

}  // namespace quire
