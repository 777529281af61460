#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "text/reply/call_syntax.h"
#include "text/reply/known_syntaxes.h"

namespace quire {

class Tokenizer;

/// The tags around a model's thoughts.
struct ThinkTags {
  std::string opening() const { return open + label; }

  std::string open;
  std::string close;
  std::string padding;  ///< What the template puts between each tag and the thoughts.
  std::string after;    ///< What it puts between the closing tag and the answer.
  std::string label;    ///< A word that follows the opening tag.
  std::string before;   ///< The white space before that tag.
};

/// The tags around a model's answer, which are no part of it.
struct AnswerTags {
  std::string open;
  std::string close;
  std::string padding;  ///< What the template puts between each tag and the text.
  std::string ending;   ///< What the model writes last, after its answer or its calls.
};

/// Where a prompt leaves its reply.
enum class ReplyStart {
  turn,       ///< At the start of a turn, which may open with thoughts.
  thoughts,   ///< Inside a think block.
  answer,     ///< After a think block.
  continued,  ///< Inside the text of an answer.
};

/// How a model lays out its replies: thoughts, an answer and calls, each of which may be missing.
struct ReplyFormat {
  bool thinks() const { return think || calls.is_harmony(); }

  /// Where a prompt that ends with this markup leaves its reply.
  ReplyStart start_after(std::string_view markup) const;

  /// Visits each text that gives a reply its structure.
  void for_each_markup(const std::function<void(std::string&)>& visit);

  /// Those texts, one a line.
  std::string all_markup() const;

  /// The spellings of the special tokens in them.
  std::set<std::string> special_markers(const Tokenizer& tokenizer) const;

  /// The tokens that end a turn, which a model's config does not always list.
  std::vector<TokenId> end_tokens(const Tokenizer& tokenizer) const;

  CallSyntax calls;
  std::optional<ThinkTags> think;  ///< Harmony has channels instead.
  std::optional<AnswerTags> answer;
  std::vector<std::string> turn_ends;  ///< What the template puts after a reply.
};

/// The markers of Harmony's messages.
namespace harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kMessageEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";

}  // namespace harmony

}  // namespace quire
