#include "text/bpe/decoder.h"

#include <charconv>
#include <optional>

#include "text/bpe/byte_alphabet.h"

namespace quire::bpe {
namespace {

constexpr std::size_t kMaxTokenTextBytes = 64 << 10;

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

}  // namespace

std::string_view Decoder::Strip::apply(std::string_view text) const {
  for (std::size_t count = 0; count < left && text.starts_with(character); ++count) {
    text.remove_prefix(character.size());
  }
  for (std::size_t count = 0; count < right && text.ends_with(character); ++count) text.remove_suffix(character.size());
  return text;
}

Decoder::TokenText Decoder::text_of(std::string_view spelling, bool is_first_token) const {
  std::string text(spelling);
  for (const auto& rewrite : rewrites) {
    if (const auto* replace = std::get_if<Replace>(&rewrite)) {
      const bool removes = is_first_token && replace->removes_in_first_token;
      text = replace->pattern.replace_all(text, removes ? "" : replace->content, kMaxTokenTextBytes);
    } else {
      text = std::string(std::get<Strip>(rewrite).apply(text));
    }
  }
  if (const std::optional<char> byte = byte_fallback ? fallback_byte(text) : std::nullopt) return {{*byte}, true};
  if (byte_level) return {spelled_bytes(text).value_or(text)};
  return {space_between && !is_first_token ? " " + text : text};
}

}  // namespace quire::bpe
