#include "text/bpe/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "base/utf8.h"

namespace quire::bpe {
namespace {

constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<std::int16_t, kCharacterOfByte[0xAD] + 1> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void append_byte_spelling(std::string& spelling, std::string_view bytes) {
  for (const char byte : bytes) utf8::append(spelling, kCharacterOfByte[static_cast<unsigned char>(byte)]);
}

std::optional<std::string> spelled_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const utf8::Character character = utf8::first(spelling);
    if (character.code_point >= kByteOfCharacter.size() || kByteOfCharacter[character.code_point] < 0) return {};
    bytes += static_cast<char>(kByteOfCharacter[character.code_point]);
    spelling.remove_prefix(character.size);
  }
  return bytes;
}

}  // namespace quire::bpe
