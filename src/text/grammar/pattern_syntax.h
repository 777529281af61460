#pragma once

#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "text/grammar/allowance.h"
#include "text/grammar/char_set.h"

namespace quire::grammar {

/// Its message completes "the pattern ...".
struct UnsupportedPattern : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What one character of a pattern matches. Validators disagree on `\d`, `\w`, `\s` and `.` beyond ASCII: JavaScript
/// reads them one way, and Python and Rust another.
struct CharClass {
  CharSet surely;    ///< All of them match these.
  CharSet possibly;  ///< Some of them match these.
};

struct PatternSyntax {
  enum class Kind { character, series, choice, repeat, start, end, followed_by, not_followed_by };

  Kind kind = Kind::series;
  std::vector<PatternSyntax> parts;
  CharClass characters;
  int least = 0;
  std::optional<int> most;
};

/// Reads a regular expression of ECMA-262 that has no back reference, look-behind, word boundary or flag. Throws
/// UnsupportedPattern or Exhausted.
PatternSyntax parse_pattern(std::string_view pattern, Allowance& allowance);

}  // namespace quire::grammar
