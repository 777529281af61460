#include "base/json_writer.h"

#include "base/utf8.h"

namespace quire {
namespace {

/// JSON allows these as they are, but clients that split a stream into Unicode lines would cut an event at them.
bool is_unicode_line_end(char32_t character) {
  return character == 0x85 || character == 0x2028 || character == 0x2029;
}

void append_utf16_escape(std::string& out, char32_t unit) {
  out += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) out += "0123456789abcdef"[unit >> shift & 0xF];
}

}  // namespace

void append_json_escape(std::string& out, char32_t character) {
  constexpr std::u32string_view kEscaped = U"\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (const std::size_t at = kEscaped.find(character); at != std::u32string_view::npos) {
    out += {'\\', kLetters[at]};
  } else if (character <= 0xFFFF) {
    append_utf16_escape(out, character);
  } else {
    append_utf16_escape(out, 0xD800 + ((character - 0x10000) >> 10));
    append_utf16_escape(out, 0xDC00 + (character & 0x3FF));
  }
}

JsonWriter& JsonWriter::value(std::string_view text) {
  separate();
  text_ += '"';
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    if (needs_json_escape(character.code_point) || is_unicode_line_end(character.code_point)) {
      append_json_escape(text_, character.code_point);
    } else {
      utf8::append(text_, character.code_point);
    }
    text.remove_prefix(character.size);
  }
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(float number) {
  const std::string digits = fmt::to_string(number);
  splice(digits);
  if (digits.find_first_of(".e") == std::string::npos) text_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  text_ += ':';
  return *this;
}

JsonWriter& JsonWriter::splice(std::string_view json) {
  if (!json.empty()) separate();
  text_ += json;
  return *this;
}

void JsonWriter::separate() {
  if (!text_.empty() && text_.back() != '{' && text_.back() != '[' && text_.back() != ':') text_ += ',';
}

}  // namespace quire
