#pragma once

#include <string>
#include <vector>

namespace quire {

/// One piece of a parsed reply. Its text is valid UTF-8.
///
/// A call is a `call_begin`, any number of `call_arguments` and a `call_end`. Joined, its arguments are a JSON object.
/// A call that is cut short or breaks off has no `call_end`, and its arguments are only the start of an object.
struct ReplyEvent {
  enum class Kind { content, reasoning, call_begin, call_arguments, call_end };

  Kind kind = Kind::content;
  std::string text;  ///< For `call_begin`, the tool's name. Empty only for `call_end`.
  std::string id;    ///< For `call_begin`, where the format dictates a call's id. Otherwise any will do.

  bool operator==(const ReplyEvent&) const = default;
};

using ReplyEvents = std::vector<ReplyEvent>;

}  // namespace quire
