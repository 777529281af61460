#include "chat/media/data_url.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>

#include "base/error.h"
#include "base/units.h"

namespace quire::media {
namespace {

constexpr std::string_view kScheme = "data:";

// What a character means in base64, when it is not a digit from 0 to 63.
constexpr std::uint8_t kSpace = 64;
constexpr std::uint8_t kPadding = 65;
constexpr std::uint8_t kForeign = 66;

constexpr std::array<std::uint8_t, 256> kMeanings = [] {
  std::array<std::uint8_t, 256> meanings{};
  meanings.fill(kForeign);
  std::uint8_t digit = 0;
  for (const unsigned char letter :
       std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")) {
    meanings[letter] = digit++;
  }
  meanings['-'] = meanings['+'];
  meanings['_'] = meanings['/'];
  for (const unsigned char space : std::string_view(" \t\n\f\r")) meanings[space] = kSpace;
  meanings['='] = kPadding;
  return meanings;
}();

/// `word` is in lower case.
bool equal_in_any_case(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {}, [](unsigned char letter) { return std::tolower(letter); });
}

}  // namespace

std::string decode_percents(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    std::uint8_t byte = 0;
    if (text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      bytes += static_cast<char>(byte);
      at += 2;
    } else {
      bytes += text[at];
    }
  }
  return bytes;
}

void fail_too_large(std::size_t max_bytes) {
  fail(ErrorKind::bad_request, "the file is larger than the limit of {}", format_size(max_bytes));
}

std::string decode_base64(std::string_view text, std::size_t max_bytes) {
  std::string bytes(std::min(text.size() / 4 * 3 + 2, max_bytes), '\0');
  char* next = bytes.data();
  const char* const end = next + bytes.size();
  std::uint32_t pending = 0;
  int pending_bits = 0;
  bool padded = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::uint8_t meaning = kMeanings[static_cast<std::uint8_t>(text[at])];
    if (meaning >= kSpace || padded) [[unlikely]] {
      if (meaning == kForeign) fail(ErrorKind::bad_request, "the base64 data has a foreign character at offset {}", at);
      if (meaning < kSpace) fail(ErrorKind::bad_request, "the base64 data goes on after its padding, at offset {}", at);
      padded = padded || meaning == kPadding;
      continue;
    }
    pending = pending << 6 | meaning;
    pending_bits += 6;
    if (pending_bits < 8) continue;
    pending_bits -= 8;
    if (next == end) fail_too_large(max_bytes);
    *next++ = static_cast<char>(pending >> pending_bits);
  }
  if (pending_bits == 6) fail(ErrorKind::bad_request, "the base64 data is cut short");
  bytes.resize(next - bytes.data());
  return bytes;
}

bool is_data_url(std::string_view url) {
  return equal_in_any_case(url.substr(0, kScheme.size()), kScheme);
}

std::string decode_data_url(std::string_view url, std::size_t max_bytes) {
  const std::size_t comma = url.find(',');
  if (comma == std::string_view::npos) {
    fail(ErrorKind::bad_request, "the data URL has no comma; its form is data:image/png;base64,DATA");
  }
  std::string_view encoding = url.substr(kScheme.size(), comma - kScheme.size());
  encoding.remove_prefix(encoding.find_last_of("; ", encoding.find_last_not_of(' ')) + 1);
  const bool base64 = equal_in_any_case(encoding.substr(0, encoding.find(' ')), "base64");

  const std::string_view content = url.substr(comma + 1);
  if (base64 && content.find('%') == std::string_view::npos) return decode_base64(content, max_bytes);
  std::string bytes = decode_percents(content);
  if (base64) return decode_base64(bytes, max_bytes);
  if (bytes.size() > max_bytes) fail_too_large(max_bytes);
  return bytes;
}

}  // namespace quire::media
