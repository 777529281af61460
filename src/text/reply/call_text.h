#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/reply/call_syntax.h"
#include "text/reply/toolbox.h"
#include "text/tokenizer.h"

/// Writes into a message what its template cannot: calls, tools and their results.
namespace quire {

/// A text in which only the format's own parts may spell special tokens.
struct MarkedText {
  static MarkedText of_markup(const std::string& markup) { return {markup, {{0, markup.size()}}}; }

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

/// Calls as a model writes them.
MarkedText write_calls(const CallLayout& layout, std::span<const WrittenCall> calls);

/// In the layout of Python's `json.dumps`, which is what models have read.
std::string json_text(const Json& value);

/// What tells a model of its tools, and of how to call them.
MarkedText describe_tools(const CallSyntax& syntax, const Toolbox& tools);

/// What stands before and after a tool's result in a user's message.
inline constexpr std::string_view kBeforeResult = "<tool_response>\n";
inline constexpr std::string_view kAfterResult = "\n</tool_response>";

/// What follows the results for a model that was not trained on calls. Without it, a small one repeats its call.
inline constexpr std::string_view kAfterPlainResults =
    "\n\nIf you have all you need, now tell me the answer in plain words.";

}  // namespace quire
