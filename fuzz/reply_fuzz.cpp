// Any reply, in any format, gives the same events however it is cut into pieces, and each call that ends has an object
// for its arguments. A reply in which no call, thought or answer tag is found is its own content.

#include <cstddef>
#include <cstdint>
#include <string>

#include <nlohmann/json.hpp>

#include "../tests/support/joined_reply.h"
#include "text/reply/markup.h"
#include "text/reply/parser.h"

namespace quire {
namespace {

constexpr std::string_view kTools = R"([{"function": {"name": "f", "parameters": {"properties": {
  "s": {"type": "string"}, "i": {"type": ["integer", "string"]}, "n": {"type": ["null", "string"]}}}}}])";

/// The known syntaxes, and one with what only templates have: a name and an id in its tail, and keys that are tags.
CallSyntax syntax_of(std::uint8_t choice) {
  const std::span<const KnownSyntax> known = known_syntaxes();
  if (const std::size_t at = choice % (known.size() + 1); at < known.size()) return known[at].syntax;
  return {.layouts = {{.head = "@@$NAME\n",
                       .tail = "@@$NAME $ID;",
                       .shape = ArgumentShape::tagged,
                       .before_value = "<$KEY>",
                       .after_value = "</$KEY>"}}};
}

/// Low bytes stand for pieces of markup and for parts of calls, which a fuzzer would be slow to find.
std::string expand(std::string_view bytes, const ReplyFormat& format, std::size_t variant) {
  const CallLayout& layout = format.calls.layouts[variant % format.calls.layouts.size()];
  std::vector<std::string> words{layout.opening + layout.head,
                                 layout.tail + layout.closing,
                                 layout.tail + layout.separator + layout.head,
                                 layout.between + layout.before_value,
                                 layout.after_value,
                                 layout.quote,
                                 std::string(100, 'x'),
                                 R"({"s": ")",
                                 "<think>",
                                 "</think>",
                                 "<say>",
                                 "</say>"};
  if (format.calls.is_harmony()) words.insert(words.end(), {"<|start|>", "<|channel|>", "<|message|>", "<|end|>"});
  for (std::string& word : words) {
    word = reply::replaced(reply::replaced(word, reply::kNameSlot, "f"), reply::kKeySlot, "s");
    for (const auto slot : {reply::kIdSlot, reply::kIndexSlot, reply::kTypeSlot})
      word = reply::replaced(word, slot, "1");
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
  static const auto tools = testing::signatures_of(kTools, testing::format_named("qwen_xml"));
  if (size < 3) return 0;
  ReplySpec spec{.format = {syntax_of(data[0])},
                 .start = static_cast<ReplyStart>(data[1] & 3),
                 .tools = tools,
                 .single_call = (data[1] & 4) != 0};
  if ((data[1] & 8) != 0) {
    spec.format.think = {"<think>", "</think>"};
    spec.format.think->label = (data[2] & 1) != 0 ? "thought" : "";
    spec.format.calls.ends_thoughts = (data[2] & 2) != 0;
  }
  if ((data[2] & 4) != 0) spec.format.answer = {"<say>", "</say>", "\n", "."};
  const bool cut = (data[1] & 16) != 0;
  const std::string text = expand({reinterpret_cast<const char*>(data) + 3, size - 3}, spec.format, data[2] >> 3);

  const testing::JoinedReply whole = parse_in_pieces(spec, text, text.size(), cut);
  check(parse_in_pieces(spec, text, 1 + (data[1] >> 5), cut) == whole, "the pieces change the reply");
  for (const testing::JoinedCall& call : whole.calls) {
    check(!call.ended || Json::parse(call.arguments).is_object(), "a call's arguments are no object");
  }
  check(spec.format.thinks() || spec.format.answer || !whole.calls.empty() || whole.content == text, "text was lost");
  return 0;
}
