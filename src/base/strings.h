#pragma once

#include <algorithm>
#include <string_view>

namespace quire {

/// Removes the first line from `text`, and gives it without its `\n`. The last line need not have one.
inline std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

}  // namespace quire
