#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/utf8.h"

/// Characters as Python's `str` sees them.
namespace quire::jinja {

/// The character that starts at `offset`, which must be below the size.
inline utf8::Character character_at(std::string_view text, std::size_t offset) {
  const auto lead = static_cast<unsigned char>(text[offset]);
  return lead < 0x80 ? utf8::Character{utf8::Character::Status::valid, lead, 1} : utf8::first(text.substr(offset));
}

/// Where the character before `offset` starts. `offset` must be above 0.
std::size_t previous_character(std::string_view text, std::size_t offset);

/// The offset of the first character from `offset` on that is not white space, or the size.
std::size_t skip_space(std::string_view text, std::size_t offset = 0);

/// The size of `text` without the white space at its end.
std::size_t size_without_trailing_space(std::string_view text);

bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_letter(char32_t character);
bool is_decimal(char32_t character);
bool is_numeric(char32_t character);
bool is_alphanumeric(char32_t character);
bool is_printable(char32_t character);
bool is_lower(char32_t character);
bool is_upper(char32_t character);
bool is_cased(char32_t character);

enum class LetterCase { lower, upper, title };

/// Appends the character of `text` at `offset` in another case, which may take several characters.
void append_in_case(std::string& out, std::string_view text, std::size_t offset, LetterCase letter_case);

}  // namespace quire::jinja
