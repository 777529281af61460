#include "text/reply/context.h"
#include "text/reply/literals.h"
#include "text/reply/markers.h"

// Gemma 4 writes `<|tool_call>call:f{a:<|"|>text<|"|>,b:[1,{c:true}]}<tool_call|>`. Keys have no quotes, and a string
// has no escapes, since its quote is a token.

namespace quire::reply {
namespace {

Step<> copy_gemma_value(Context& context, int depth);

/// From after its opening quote.
Step<> copy_gemma_string(Context& context) {
  Input& input = context.input;
  context.output.add_arguments("\"");
  while (true) {
    if (co_await input.take(context.spelled(marker::kGemmaQuote))) break;
    if (co_await input.peek() == kEnd) throw Malformed();
    context.output.add_arguments(escape_json(input.pass()));
  }
  context.output.add_arguments("\"");
}

Step<bool> sees_gemma_value(Context& context) {
  static constexpr std::string_view kWords[] = {"true", "false", "null", "True", "False", "None"};
  constexpr std::string_view kFirstBytes = "\"'{[-0123456789";
  const std::size_t space = co_await context.input.space_ahead();
  const int next = co_await context.input.peek(space);
  if (next == kEnd || kFirstBytes.find(static_cast<char>(next)) != std::string_view::npos) co_return true;
  for (const std::string_view word : kWords) {
    if (co_await context.input.sees(word, space)) co_return true;
  }
  co_return co_await context.input.sees(context.spelled(marker::kGemmaQuote), space);
}

/// Passes the colon too. One that no value follows is part of the key, as in `xml:lang`.
Step<> copy_gemma_key(Context& context) {
  Input& input = context.input;
  if (co_await input.take(context.spelled(marker::kGemmaQuote))) {
    co_await copy_gemma_string(context);
    co_return co_await input.expect(":");
  }
  std::string key;
  if (co_await input.sees("\"")) {
    key = co_await read_string(input, kMaxNameBytes);
    co_await input.expect(":");
  } else {
    while (true) {
      const std::string piece = co_await input.name(":,{}");
      key += piece;
      co_await input.expect(":");
      if (key.size() > kMaxNameBytes) throw Malformed();
      if (co_await sees_gemma_value(context)) break;
      key += ':';
    }
  }
  context.output.add_arguments("\"" + escape_json(key) + "\"");
}

/// Copies an array or an object, from after its opening bracket.
Step<> copy_gemma_members(Context& context, bool is_object, int depth) {
  if (depth >= kMaxValueDepth) throw Malformed();
  Input& input = context.input;
  const std::string_view closing = is_object ? "}" : "]";
  context.output.add_arguments(is_object ? "{" : "[");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (co_await input.take(closing)) break;
    if (!is_first) {
      co_await input.expect(",");
      co_await input.skip_space();
      context.output.add_arguments(", ");
    }
    if (is_object) {
      co_await copy_gemma_key(context);
      context.output.add_arguments(": ");
    }
    co_await copy_gemma_value(context, depth + 1);
  }
  context.output.add_arguments(closing);
}

Step<> copy_gemma_value(Context& context, int depth) {
  Input& input = context.input;
  co_await input.skip_space();
  if (co_await input.take(context.spelled(marker::kGemmaQuote))) co_return co_await copy_gemma_string(context);
  if (co_await input.take("{")) co_return co_await copy_gemma_members(context, true, depth);
  if (co_await input.take("[")) co_return co_await copy_gemma_members(context, false, depth);
  // Templates write `None`, and models now and then a string in plain quotes.
  const JsonSink sink = [&context](std::string_view text) { context.output.add_arguments(text); };
  co_await copy_value(input, Notation::python, sink, depth);
}

}  // namespace

Step<> read_gemma_call(Context& context) {
  Input& input = context.input;
  co_await input.expect(context.spelled(marker::kGemmaCall));
  co_await input.expect("call:");
  context.output.name_call(co_await input.name("{"));
  co_await input.expect("{");
  co_await copy_gemma_members(context, true, 0);
  co_await read_closing(context, marker::kGemmaCallEnd);
  context.output.end_call();
}

}  // namespace quire::reply
