#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quire::bpe {

/// GPT-2 spells each byte as one printable character, so that a vocabulary of bytes fits in JSON.
void append_byte_spelling(std::string& spelling, std::string_view bytes);

/// The bytes that a spelling stands for; nothing if it has a character from outside that alphabet.
std::optional<std::string> spelled_bytes(std::string_view spelling);

}  // namespace quire::bpe
