// Any template must give a clean error, or valid UTF-8 with well-formed ranges of request text.

#include <cstddef>
#include <cstdint>
#include <string>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "text/chat_template.h"

namespace quire {
namespace {

constexpr jinja::Limits kLimits{.max_steps = 50'000, .max_memory = 4 << 20, .max_text = 1 << 16};

// The variables are those of tests/text/jinja/template_snippets.txt, whose lines make good seeds. The cat is in the
// request's strings alone.
constexpr std::string_view kChat = R"({
  "messages": [{"role": "user", "content": " 🐈 é\n"}, {"role": "assistant", "content": [{"text": "🐈"}]}],
  "variables": {"word": "héllo🐈 d", "spaced": "\u3000 a  b\n", "numbers": [3, 1, 2], "big": [18446744073709551615],
                "data": {"z": 1, "a": [true, null, 0.5], "🐈": {"é": "\n"}},
                "people": [{"name": "Cy", "age": 9}, {"name": "🐈", "age": 7, "pet": {"name": "Rex"}}]}})";
constexpr std::string_view kCat = "🐈";

void check_rendering(const RenderedText& rendered, bool may_spell_cat) {
  const std::string_view text = rendered.text;
  check(utf8::is_valid(text), "the output is not valid UTF-8");
  std::size_t trusted_from = 0;
  const auto check_trusted = [&](std::size_t end) {
    const std::string_view trusted = text.substr(trusted_from, end - trusted_from);
    check(utf8::is_valid(trusted), "a range splits a character");
    check(may_spell_cat || trusted.find(kCat) == std::string_view::npos, "request text lost its origin");
  };
  for (const ByteRange& range : rendered.from_request) {
    check(trusted_from <= range.begin && range.begin < range.end && range.end <= text.size(), "a range is misplaced");
    check_trusted(range.begin);
    trusted_from = range.end;
  }
  check_trusted(text.size());
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  static const Json chat = parse_json(kChat, "the chat", ErrorKind::bad_request);
  const std::string source(reinterpret_cast<const char*>(data), size);
  try {
    const RenderedText rendered =
        ChatTemplate::parse(source, "the input")
            .render({.messages = chat.at("messages"), .variables = &chat.at("variables")}, system_clock(), kLimits);
    check_rendering(rendered, source.find(kCat) != std::string::npos || source.find("\\U") != std::string::npos);
  } catch (const Error& error) {
    check(utf8::is_valid(error.what()), "an error message is not valid UTF-8");
  }
  return 0;
}
