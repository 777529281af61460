#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quire::grammar {

/// The usual forms of one of JSON Schema's formats. Every text that it allows is valid.
struct StringFormat {
  std::string pattern;  ///< Empty if the format says nothing about the text.
  std::optional<int> most_characters;
};

/// Null if it is not known.
const StringFormat* find_string_format(std::string_view name);

}  // namespace quire::grammar
