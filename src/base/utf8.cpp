#include "base/utf8.h"

#include "base/error.h"

namespace quire::utf8 {

Character first(std::string_view text) {
  using enum Character::Status;
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, 0xFFFD, 1};

  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0xFFU >> (size + 1));
  for (std::size_t at = 1; at < size; ++at) {
    if (at == text.size()) return {incomplete, 0xFFFD, at};
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte < lowest || byte > highest) return {invalid, 0xFFFD, at};
    code_point = code_point << 6 | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {valid, code_point, size};
}

bool is_valid(std::string_view text) {
  while (!text.empty()) {
    const Character character = first(text);
    if (character.status != Character::Status::valid) return false;
    text.remove_prefix(character.size);
  }
  return true;
}

void require_valid(std::string_view name, std::string_view text) {
  if (!is_valid(text)) fail(ErrorKind::bad_setting, "{} is not valid UTF-8", name);
}

std::string repair(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first(text);
    append(result, character.code_point);
    text.remove_prefix(character.size);
  }
  return result;
}

std::string escape_controls(std::string_view text, std::string_view kept) {
  std::string escaped;
  while (!text.empty()) {
    const auto [status, code_point, size] = first(text);
    const bool is_control = code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0);
    if (is_control && kept.find(text.front()) == std::string_view::npos) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned>(code_point));
    } else {
      append(escaped, code_point);
    }
    text.remove_prefix(size);
  }
  return escaped;
}

void append(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int continuations = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80U >> continuations | code_point >> 6 * continuations);
  for (int left = continuations - 1; left >= 0; --left) {
    text += static_cast<char>(0x80U | (code_point >> 6 * left & 0x3FU));
  }
}

}  // namespace quire::utf8
