// The input is the end of a tiktoken.model, then a NUL, then its tokenizer_config.json. It is also tried as a
// tekken.json. Whatever loads must encode any text to tokens that it has.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "formats/config.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

/// No file loads without a token for each byte, and a fuzzer would never find those lines.
std::string lines_of_bytes() {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string lines;
  for (int byte = 0; byte < 256; ++byte) {
    lines += fmt::format("{}{}== {}\n", kDigits[byte >> 2], kDigits[(byte & 3) << 4], byte);
  }
  return lines;
}

Tokenizer as_tiktoken(std::string_view input) {
  const std::string ranks = lines_of_bytes().append(take_field(input, '\0'));
  return Tokenizer::parse_tiktoken(ranks, Config::parse(input.empty() ? "{}" : input, "config"), "input");
}

Tokenizer as_tekken(std::string_view input) {
  return Tokenizer::parse_tekken(input, "input");
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string text = utf8::repair(input);
  for (const auto parse : {as_tiktoken, as_tekken}) {
    try {
      const Tokenizer tokenizer = parse(input);
      const std::vector<TokenId> tokens = tokenizer.encode(text, {.add_special_tokens = true});
      check(text.empty() || !tokens.empty(), "a text was dropped");
      for (const TokenId token : tokens) check(!tokenizer.bytes(token).empty(), "a token is outside the vocabulary");
      check(utf8::is_valid(tokenizer.decode(tokens)), "decoded text is not valid UTF-8");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is the right answer to a bad file.
    }
  }
  return 0;
}
