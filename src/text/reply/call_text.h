#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/reply/format.h"
#include "text/reply/toolbox.h"
#include "text/tokenizer.h"

/// Writes into a message what its template cannot: calls, tools and their results.
namespace quire {

/// The fixed texts of a format's calls, as its templates render them:
/// `opening before_name NAME after_name ARGUMENTS after_arguments separator before_name ... closing`.
struct CallLayout {
  std::string_view opening;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
  std::string_view separator;
  std::string_view closing;

  /// Where the arguments are not a JSON object, each is `before_key KEY after_key VALUE after_value`.
  std::string_view before_key;
  std::string_view after_key;
  std::string_view after_value;
  std::string_view between_arguments;
  std::string_view string_end;  ///< If not empty, strings have no escapes, and this marker ends them.
  std::string_view quote;       ///< If not empty, it stands around strings at any depth, and no key has quotes.

  bool has_json_arguments() const { return after_key.empty(); }

  /// Whether only its schema can tell an argument that is a string from another.
  bool has_bare_strings() const { return !string_end.empty() && quote.empty(); }

  /// A tool's name as it stands in a call.
  std::string spell(std::string_view name) const;
};

CallLayout layout_of(const ReplyFormat& format);

/// A text in which only the format's own parts may spell special tokens.
struct MarkedText {
  void add(std::string_view from_request) { text += from_request; }
  void add_markup(std::string_view markup);
  void add(const MarkedText& other);

  std::string text;
  std::vector<ByteRange> own;  ///< Sorted and disjoint.
};

struct WrittenCall {
  std::string_view name;
  const Json& arguments;  ///< An object; or in a format with JSON arguments, their text.
};

/// Calls as a model of this format writes them.
MarkedText write_calls(const ReplyFormat& format, std::span<const WrittenCall> calls);

/// What tells a model of its tools, and of how to call them.
MarkedText describe_tools(const ReplyFormat& format, const Toolbox& tools);

/// What stands before and after a tool's result in a user's message.
inline constexpr std::string_view kBeforeResult = "<tool_response>\n";
inline constexpr std::string_view kAfterResult = "\n</tool_response>";

/// What follows the results for a model that was not trained on calls. Without it, a small one repeats its call.
inline constexpr std::string_view kAfterPlainResults =
    "\n\nIf you have all you need, now tell me the answer in plain words.";

}  // namespace quire
