#include <utility>

#include "text/reply/context.h"
#include "text/reply/signatures.h"

// A reply is a series of messages, each `<|start|>assistant HEADER <|message|> BODY <|end|>`. The prompt holds the
// first `<|start|>assistant`. A header names a channel, and for a call also a recipient, in either order.

namespace quire::reply {
namespace {

constexpr std::size_t kMaxHeaderBytes = 512;
constexpr std::string_view kFunctions = "functions.";

/// The word that follows `label` in a header.
std::string_view word_after(std::string_view header, std::string_view label) {
  const std::size_t at = header.find(label);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = header.substr(at + label.size());
  return rest.substr(0, rest.find_first_of(" \n\t<\xFF"));
}

/// Passes a marker that ends a message. The start of another ends it too.
Step<bool> take_message_end(Context& context) {
  static constexpr std::string_view kEnds[] = {harmony::kMessageEnd, harmony::kCall, harmony::kReturn};
  for (const std::string_view end : kEnds) {
    if (co_await context.input.take(context.spelled(end))) co_return true;
  }
  co_return co_await context.input.sees(context.spelled(harmony::kStart));
}

/// `separator` comes before the text, if there is any.
Step<bool> read_body(Context& context, ReplyEvent::Kind kind, std::string_view separator) {
  bool has_text = false;
  while (true) {
    const int next = co_await context.input.peek();
    if (next == kEnd) break;
    if (next == '<' || static_cast<char>(next) == kControl) {
      if (co_await take_message_end(context)) break;
    }
    if (!std::exchange(has_text, true)) context.output.write(kind, separator);
    context.output.write(kind, context.input.pass());
  }
  co_return has_text;
}

/// Gives nothing for a message that has no header. One that never ends is content, unless the reply was cut there.
Step<std::string> read_header(Context& context) {
  Input& input = context.input;
  input.mark();
  bool is_header = co_await input.take(context.spelled(harmony::kStart));
  const std::size_t space = co_await input.space_ahead();
  is_header |= co_await input.sees(context.spelled(harmony::kChannel), space);
  is_header |= co_await input.sees("to=", space);
  if (!is_header) co_return "";
  while (input.since_mark().size() < kMaxHeaderBytes) {
    if (co_await input.take(context.spelled(harmony::kMessage))) co_return std::string(input.since_mark());
    if (co_await input.peek() == kEnd) break;
    input.pass();
  }
  if (!context.was_cut()) context.output.write(ReplyEvent::Kind::content, input.since_mark());
  co_return "";
}

/// Gives whether the message is over.
Step<bool> read_harmony_call(Context& context, std::string_view name) {
  stop_after_last_call(context);
  context.input.mark();
  context.output.name_call(std::string(name));
  const int begun = context.output.calls_begun();
  try {
    co_await read_json_arguments(context);
    co_await context.input.skip_space();
    const int next = co_await context.input.peek();
    const bool is_ended = co_await take_message_end(context);
    if (!is_ended && (next != kEnd || context.cut)) throw Malformed();
    context.output.end_call();
    co_return true;
  } catch (const Malformed&) {
    const bool becomes_content = !context.was_cut() && context.output.calls_begun() == begun;
    if (becomes_content) {
      const std::string text = std::string(name) + ' ' + std::string(context.input.since_mark());
      context.output.write(ReplyEvent::Kind::content, text);
    }
    context.output.abandon_call(context.was_cut());
    co_return context.was_cut();
  }
}

/// The tool that a recipient means, or nothing.
std::string_view tool_named(const Context& context, std::string_view recipient) {
  if (!context.spec.tools) return {};
  if (recipient.starts_with(kFunctions)) return recipient.substr(kFunctions.size());
  return context.spec.tools->find(recipient) != nullptr ? recipient : std::string_view();
}

}  // namespace

Step<> read_harmony(Context& context) {
  using Kind = ReplyEvent::Kind;
  if (context.spec.start == ReplyStart::continued) co_await read_body(context, Kind::content, "");
  bool has_thoughts = false;
  while (true) {
    if (co_await context.input.peek() == kEnd) break;
    const std::string header = co_await read_header(context);
    if (const std::string_view tool = tool_named(context, word_after(header, "to=")); !tool.empty()) {
      if (!co_await read_harmony_call(context, tool)) co_await read_body(context, Kind::content, "");
    } else if (word_after(header, harmony::kChannel) == "analysis") {
      context.thinking = true;
      const std::string_view separator = has_thoughts ? "\n" : "";
      has_thoughts |= co_await read_body(context, Kind::reasoning, separator);
      context.thinking = false;
    } else {
      const std::string_view separator = context.output.has_content() && !header.empty() ? "\n" : "";
      co_await read_body(context, Kind::content, separator);
    }
  }
}

}  // namespace quire::reply
