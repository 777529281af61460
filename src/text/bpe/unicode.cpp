#include "text/bpe/unicode.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include <utf8proc.h>

#include "base/error.h"
#include "base/utf8.h"
#include "text/bpe/unicode_tables.h"

namespace quire::bpe {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;
using TableRow = std::pair<char32_t, char32_t>;

bool is_space(std::string_view character) {
  const char32_t code = utf8::first(character).code_point;
  return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xA0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F ||
         code == 0x3000;
}

/// Whether normalizing neither changes this character nor joins or moves anything across it.
bool is_inert(char32_t code_point) {
  // utf8proc 2.8 takes this vowel for a Hangul syllable's missing final consonant, and swallows it.
  if (code_point == 0x11A7) return true;
  const auto* range = std::ranges::lower_bound(kNotNormalized, code_point, {}, &TableRow::second);
  return range != kNotNormalized.end() && range->first <= code_point;
}

void append_decomposed(CodePoints& code_points, char32_t code_point, NormalForm form) {
  std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
  check(count >= 0 && count <= std::ssize(parts), "a decomposition is longer than Unicode allows");
  code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
}

/// utf8proc does this with a bubble sort, which a request could keep busy for hours.
void order_marks(CodePoints& code_points) {
  const auto combining_class = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto first = code_points.begin(); first != code_points.end();) {
    const auto last = std::ranges::find(first, code_points.end(), 0, combining_class);
    if (!std::ranges::is_sorted(first, last, {}, combining_class)) {
      std::map<int, CodePoints> by_class;
      for (auto mark = first; mark != last; ++mark) by_class[combining_class(*mark)].push_back(*mark);
      for (const auto& [order, marks] : by_class) first = std::ranges::copy(marks, first).out;
    }
    first = last == code_points.end() ? last : last + 1;
  }
}

void flush(CodePoints& decomposed, NormalForm form, std::string& text) {
  order_marks(decomposed);
  if (form.compose) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    decomposed.resize(utf8proc_normalize_utf32(decomposed.data(), std::ssize(decomposed), options));
  }
  for (const utf8proc_int32_t code_point : decomposed) utf8::append(text, code_point);
  decomposed.clear();
}

}  // namespace

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, utf8::first(text).size);
}

std::string_view last_character(std::string_view text) {
  std::size_t begin = text.empty() ? 0 : text.size() - 1;
  while (begin > 0 && (text[begin] & 0xC0) == 0x80) --begin;
  return text.substr(begin);
}

std::string_view first_grapheme(std::string_view text) {
  if (text.empty()) return text;
  utf8proc_int32_t state = 0;
  utf8::Character last = utf8::first(text);
  std::size_t end = last.size;
  for (; end < text.size(); end += last.size) {
    const char32_t before = std::exchange(last, utf8::first(text.substr(end))).code_point;
    if (utf8proc_grapheme_break_stateful(before, last.code_point, &state)) break;
  }
  return text.substr(0, end);
}

std::size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(rest)) rest.remove_prefix(first_character(rest).size());
  return text.size() - rest.size();
}

std::size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(last_character(rest))) rest.remove_suffix(last_character(rest).size());
  return text.size() - rest.size();
}

void append_lowercase(std::string& text, char32_t code_point) {
  const auto* newer = std::ranges::lower_bound(kNewerLowercase, code_point, {}, &TableRow::first);
  const bool is_newer = newer != kNewerLowercase.end() && newer->first == code_point;
  utf8::append(text, is_newer ? newer->second : utf8proc_tolower(code_point));
  if (code_point == U'İ') utf8::append(text, 0x307);  // The one capital that becomes two characters.
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  std::string result;
  CodePoints decomposed;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    if (is_inert(character.code_point)) {
      flush(decomposed, form, result);
      result += text.substr(0, character.size);
    } else {
      append_decomposed(decomposed, character.code_point, form);
    }
    text.remove_prefix(character.size);
  }
  flush(decomposed, form, result);
  return result;
}

}  // namespace quire::bpe
