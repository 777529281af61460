#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace quire {

/// Removes the first field from `text`, and gives it without its `end`. The last field need not have one.
inline std::string_view take_field(std::string_view& text, char end) {
  const std::string_view field = text.substr(0, text.find(end));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

inline std::string_view take_line(std::string_view& text) {
  return take_field(text, '\n');
}

/// The value of a URL's first parameter called `name`, which is not percent-decoded; or empty.
inline std::string_view query_parameter(std::string_view query, std::string_view name) {
  while (!query.empty()) {
    std::string_view value = take_field(query, '&');
    if (take_field(value, '=') == name) return value;
  }
  return {};
}

/// Changes only ASCII letters, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace quire
