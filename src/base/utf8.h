#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::utf8 {

inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct Character {
  enum class Status {
    valid,
    invalid,     ///< `size` bytes that stand for one U+FFFD, by Unicode's rule of maximal subparts.
    incomplete,  ///< The text ends inside what may yet be a character.
  };
  Status status;
  char32_t code_point;  ///< U+FFFD unless valid.
  std::size_t size;     ///< At least 1.
};

/// The first character of `text`, which must not be empty.
Character first(std::string_view text);

bool is_valid(std::string_view text);

/// Throws Error(bad_setting), which calls the text `name`.
void require_valid(std::string_view name, std::string_view text);

/// `text` with U+FFFD for each invalid or incomplete sequence.
std::string repair(std::string_view text);

/// `text`, repaired, with `\xNN` for each control character that `kept` does not hold.
std::string escape_controls(std::string_view text, std::string_view kept = {});

void append(std::string& text, char32_t code_point);

}  // namespace quire::utf8
