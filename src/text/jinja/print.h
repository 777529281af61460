#pragma once

#include <optional>

#include "text/jinja/value.h"

/// Values as text. The characters of their strings, escaped or not, keep their origin.
namespace quire::jinja {

/// Python's `str`.
Text to_text(const Value& value, Budget& budget);

/// Python's `repr`.
Text to_repr(const Value& value, Budget& budget);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

/// Python's `json.dumps`.
Text to_json(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace quire::jinja
