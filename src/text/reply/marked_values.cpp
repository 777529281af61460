#include "text/reply/marked_values.h"

namespace quire::reply {
namespace {

/// Gives the text of a string to `sink`, from after its opening quote.
Step<> read_marked_string(Input& input, std::string_view quote, const JsonSink& sink) {
  int next = co_await input.peek();
  for (; next != kEnd; next = co_await input.peek()) {
    if (co_await input.take(quote)) co_return;
    sink(input.pass());
  }
  throw Malformed();
}

Step<bool> sees_marked_value(Input& input, std::string_view quote) {
  static constexpr std::string_view kConstants[] = {"true", "false", "null", "True", "False", "None"};
  constexpr std::string_view kFirstBytes = "\"'{[-0123456789";
  const std::size_t space = co_await input.space_ahead();
  const int next = co_await input.peek(space);
  if (next == kEnd || kFirstBytes.find(static_cast<char>(next)) != std::string_view::npos) co_return true;
  for (const std::string_view word : kConstants) {
    if (co_await input.sees(word, space)) co_return true;
  }
  co_return co_await input.sees(quote, space);
}

/// Copies an array or an object, from after its opening bracket.
Step<> copy_marked_members(Input& input, std::string_view quote, bool is_object, const JsonSink& sink, int depth) {
  if (depth >= kMaxValueDepth) throw Malformed();
  const std::string_view closing = is_object ? "}" : "]";
  sink(is_object ? "{" : "[");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (co_await input.take(closing)) break;
    if (!is_first) {
      co_await input.expect(",");
      sink(", ");
    }
    if (is_object) {
      const std::string key = co_await read_marked_key(input, quote);
      sink("\"" + escape_json(key) + "\": ");
    }
    co_await copy_marked_value(input, quote, sink, depth + 1);
  }
  sink(closing);
}

}  // namespace

Step<> copy_marked_value(Input& input, std::string_view quote, const JsonSink& sink, int depth) {
  const JsonSink escaping = [&sink](std::string_view text) { sink(escape_json(text)); };
  co_await input.skip_space();
  if (co_await input.take(quote)) {
    sink("\"");
    co_await read_marked_string(input, quote, escaping);
    co_return sink("\"");
  }
  if (co_await input.take("{")) co_return co_await copy_marked_members(input, quote, true, sink, depth);
  if (co_await input.take("[")) co_return co_await copy_marked_members(input, quote, false, sink, depth);
  // Templates write `None`, and models now and then a string in plain quotes.
  co_await copy_value(input, Notation::python, sink, depth);
}

Step<std::string> read_marked_key(Input& input, std::string_view quote) {
  std::string key;
  const JsonSink gather = [&key](std::string_view piece) {
    key += piece;
    if (key.size() > kMaxNameBytes) throw Malformed();
  };
  co_await input.skip_space();
  if (co_await input.take(quote)) {
    co_await read_marked_string(input, quote, gather);
  } else if (co_await input.sees("\"")) {
    key = co_await read_string(input, kMaxNameBytes);
  } else {
    while (true) {
      const std::string piece = co_await input.name(":,{}");
      gather(piece);
      co_await input.expect(":");
      if (co_await sees_marked_value(input, quote)) co_return key;
      gather(":");
    }
  }
  co_await input.expect(":");
  co_return key;
}

}  // namespace quire::reply
