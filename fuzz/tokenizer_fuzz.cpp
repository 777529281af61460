// The input is a tokenizer.json, then a NUL, then a text to encode.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/reply/reader.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

/// What a step of a reply that is all content gives.
std::string plain_text(const ReplyEvents& events) {
  return events.empty() ? "" : events.front().text;
}

void check_reply(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  const std::string whole = tokenizer.decode(tokens, true);
  check(utf8::is_valid(whole), "decoded text is not valid UTF-8");

  ReplyReader reply(tokenizer, {}, {.stop = {"e\n", "ab", "é"}, .include_stop = true});
  std::string streamed;
  std::size_t count = 0;
  while (count < tokens.size() && !reply.stopped_by()) streamed += plain_text(reply.push(tokens[count++]));
  streamed += plain_text(reply.finish(false));
  const std::string decoded = tokenizer.decode(std::span(tokens).first(count), true);
  check(
      reply.stopped_by() ? decoded.starts_with(streamed) && streamed.ends_with(*reply.stopped_by()) : streamed == whole,
      "a streamed reply differs from the decoded one");
}

void exercise(std::string_view json, std::string_view bytes) {
  const Tokenizer tokenizer = Tokenizer::parse(json, "input");
  const std::string text = utf8::repair(bytes);
  const std::array literal{ByteRange{text.size() / 3, text.size() / 2}, ByteRange{text.size() * 2 / 3, text.size()}};
  for (const EncodeOptions& options : {EncodeOptions{.add_special_tokens = true}, EncodeOptions{.literal = literal}}) {
    const std::vector<TokenId> tokens = tokenizer.encode(text, options);
    check(std::ranges::all_of(tokens, [&](TokenId token) { return token >= 0 && token < tokenizer.size(); }),
          "a token is outside the vocabulary");
    check_reply(tokenizer, tokens);
  }
  check_reply(tokenizer, std::vector<TokenId>(bytes.begin(), bytes.end()));
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view json = input.substr(0, input.find('\0'));
  try {
    quire::exercise(json, json.size() < size ? input.substr(json.size() + 1) : json);
  } catch (const quire::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is the right answer to a bad file.
  }
  return 0;
}
