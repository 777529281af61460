// Any reply, in any format, gives the same events however it is cut into pieces, and each call that ends has an object
// for its arguments. A reply in which no call or thought is found is its own content.

#include <cstddef>
#include <cstdint>
#include <string>

#include <nlohmann/json.hpp>

#include "../tests/support/joined_reply.h"
#include "text/reply/call_text.h"
#include "text/reply/parser.h"

namespace quire {
namespace {

constexpr int kSyntaxCount = static_cast<int>(CallSyntax::gemma4) + 1;

constexpr std::string_view kTools = R"([{"function": {"name": "f", "parameters": {"properties": {
  "s": {"type": "string"}, "i": {"type": ["integer", "string"]}, "n": {"type": ["null", "string"]}}}}}])";

/// Low bytes stand for whole markers and for parts of calls, which a fuzzer would be slow to find.
std::string expand(std::string_view bytes, const ReplyFormat& format) {
  const CallLayout layout = layout_of(format);
  std::vector<std::string> words = format.markers();
  words.push_back(fmt::format("{}{}f{}", layout.opening, layout.before_name, layout.after_name));
  words.push_back(fmt::format("{}{}", layout.after_arguments, layout.closing));
  words.emplace_back(100, 'x');
  words.emplace_back(R"({"s": ")");
  for (const std::string_view part : {layout.separator, layout.before_key, layout.after_key, layout.after_value}) {
    words.emplace_back(part);
  }
  std::string text;
  for (const char byte : bytes) {
    const std::size_t word = static_cast<unsigned char>(byte) - std::size_t{'\r' + 1};
    text += word < words.size() ? words[word] : std::string(1, byte);
  }
  return utf8::repair(text);
}

testing::JoinedReply parse_in_pieces(const ReplySpec& spec, std::string_view text, std::size_t piece, bool cut) {
  testing::JoinedReply reply;
  ReplyParser parser(spec);
  while (!text.empty()) {
    std::size_t length = 0;
    while (length < std::min(piece, text.size())) length += utf8::first(text.substr(length)).size;
    reply.add(parser.push(text.substr(0, length)));
    text.remove_prefix(length);
  }
  reply.add(parser.finish(cut));
  return reply;
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  static const auto tools = testing::signatures_of(kTools, {CallSyntax::qwen_xml});
  if (size < 2) return 0;
  ReplySpec spec{.format = {static_cast<CallSyntax>(data[0] % kSyntaxCount)},
                 .start = static_cast<ReplyStart>(data[1] & 3),
                 .tools = tools,
                 .single_call = (data[1] & 4) != 0};
  if ((data[1] & 8) != 0) spec.format.think = {"<think>", "</think>"};
  if (spec.format.think && spec.format.syntax == CallSyntax::gemma4) spec.format.think->label = "thought";
  const bool cut = (data[1] & 16) != 0;
  const std::string text = expand({reinterpret_cast<const char*>(data) + 2, size - 2}, spec.format);

  const testing::JoinedReply whole = parse_in_pieces(spec, text, text.size(), cut);
  check(parse_in_pieces(spec, text, 1 + (data[1] >> 5), cut) == whole, "the pieces change the reply");
  for (const testing::JoinedCall& call : whole.calls) {
    check(!call.ended || Json::parse(call.arguments).is_object(), "a call's arguments are no object");
  }
  check(spec.format.thinks() || !whole.calls.empty() || whole.content == text, "text was lost");
  return 0;
}
