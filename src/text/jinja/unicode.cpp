#include "text/jinja/unicode.h"

#include <array>

#include <utf8proc.h>

namespace quire::jinja {
namespace {

constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;
constexpr char32_t kCapitalIWithDot = 0x130;

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= first && category <= last;
}

bool ends_word(std::string_view text, std::size_t begin, std::size_t end) {
  return begin > 0 && is_cased(character_at(text, previous_character(text, begin)).code_point) &&
         (end == text.size() || !is_cased(character_at(text, end).code_point));
}

}  // namespace

std::size_t previous_character(std::string_view text, std::size_t offset) {
  do {
    --offset;
  } while (offset > 0 && (text[offset] & 0xC0) == 0x80);
  return offset;
}

std::size_t skip_space(std::string_view text, std::size_t offset) {
  while (offset < text.size()) {
    const utf8::Character character = character_at(text, offset);
    if (!is_space(character.code_point)) break;
    offset += character.size;
  }
  return offset;
}

std::size_t size_without_trailing_space(std::string_view text) {
  std::size_t size = text.size();
  while (size > 0) {
    const std::size_t last = previous_character(text, size);
    if (!is_space(character_at(text, last).code_point)) break;
    size = last;
  }
  return size;
}

bool is_space(char32_t character) {
  if (character < 0x80) return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) || character == 0x85 ||
         character == 0x2028 || character == 0x2029;
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_decimal(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_numeric(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_alphanumeric(char32_t character) {
  return is_letter(character) || is_numeric(character);
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lower(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_upper(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_cased(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

void append_in_case(std::string& out, std::string_view text, std::size_t offset, LetterCase letter_case) {
  const utf8::Character character = character_at(text, offset);
  const auto code_point = static_cast<utf8proc_int32_t>(character.code_point);
  if (letter_case == LetterCase::lower) {
    const bool final_sigma = character.code_point == kCapitalSigma && ends_word(text, offset, offset + character.size);
    utf8::append(out, final_sigma ? kFinalSigma : utf8proc_tolower(code_point));
    if (character.code_point == kCapitalIWithDot) out += "\u0307";
    return;
  }
  // utf8proc maps one character to one. Those whose capital is several (ß, ligatures) also fold to several.
  std::array<utf8proc_int32_t, 4> parts{};
  utf8proc_ssize_t count = 1;
  if (code_point >= 0x80 && is_lower(character.code_point)) {
    count = utf8proc_decompose_char(code_point, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  if (count == 1) parts[0] = code_point;
  for (utf8proc_ssize_t at = 0; at < count; ++at) {
    const utf8proc_int32_t part = parts.at(at);
    utf8::append(out, letter_case == LetterCase::upper ? utf8proc_toupper(part)
                      : at == 0                        ? utf8proc_totitle(part)
                                                       : part);
  }
}

}  // namespace quire::jinja
