#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/reply/input.h"

/// Reads the values that models write, and writes them as JSON in the layout of Python's `json.dumps`. What has been
/// written is always the start of a valid value. The readers throw Malformed.
namespace quire::reply {

inline constexpr int kMaxValueDepth = 64;

enum class Notation {
  json,    ///< Its strings may also hold raw line ends.
  python,  ///< JSON, and also single quotes, `True`, `False`, `None`, tuples and trailing commas.
};

using JsonSink = std::function<void(std::string_view)>;

/// `sink` must outlive the step.
Step<> copy_value(Input& input, Notation notation, const JsonSink& sink, int depth = 0);

/// Gives a JSON string's own text, of at most `max_bytes`.
Step<std::string> read_string(Input& input, std::size_t max_bytes);

/// The JSON for a text that is one value and white space.
std::optional<std::string> json_of_literal(std::string_view text, Notation notation);

/// `text`, which may be part of a character, as the inside of a JSON string.
std::string escape_json(std::string_view text);

}  // namespace quire::reply
