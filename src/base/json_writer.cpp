#include "base/json_writer.h"

#include "base/utf8.h"

namespace quire {
namespace {

void append_escaped(std::string& out, char32_t code_point) {
  constexpr std::string_view kPlain = "\"\\\n\r\t";
  constexpr std::string_view kShort = "\"\\nrt";
  const std::size_t at = code_point < 0x80 ? kPlain.find(static_cast<char>(code_point)) : std::string_view::npos;
  if (at != std::string_view::npos) {
    out += {'\\', kShort[at]};
  } else if (code_point < 0x20 || code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029) {
    // JSON allows the last three, but clients that split a stream into Unicode lines would cut an event at them.
    out += fmt::format("\\u{:04x}", static_cast<unsigned>(code_point));
  } else {
    utf8::append(out, code_point);
  }
}

}  // namespace

JsonWriter& JsonWriter::value(std::string_view text) {
  separate();
  text_ += '"';
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    append_escaped(text_, character.code_point);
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
