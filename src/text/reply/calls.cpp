#include <span>
#include <utility>

#include "text/reply/context.h"
#include "text/reply/literals.h"
#include "text/reply/markers.h"
#include "text/reply/signatures.h"

namespace quire::reply {
namespace {

JsonSink arguments_sink(Context& context) {
  return [&context](std::string_view text) { context.output.add_arguments(text); };
}

/// The JSON that comes before an argument's value.
std::string member_opening(std::string_view key, bool is_first) {
  return (is_first ? "\"" : ", \"") + escape_json(key) + "\": ";
}

void name_known_call(Context& context, std::string name) {
  if (context.spec.tools->find(name) == nullptr) throw Malformed();
  context.output.name_call(std::move(name));
}

/// Some models write `null` for no arguments, or the object inside a string as OpenAI's API does.
Step<> read_wrapped_arguments(Context& context) {
  Input& input = context.input;
  co_await input.skip_space();
  if (co_await input.take("null")) co_return context.output.add_arguments("{}");
  if (!co_await input.sees("\"")) co_return co_await read_json_arguments(context);
  const std::string text = co_await read_string(input, kMaxUndecidedBytes);
  const std::optional<std::string> json = json_of_literal(text, Notation::json);
  if (!json || !json->starts_with('{')) throw Malformed();
  context.output.add_arguments(*json);
}

/// Reads {"name": ..., "arguments": ...}. A `doubtful` one might be an answer in JSON, so it must have both members and
/// name a tool of the chat.
Step<> read_envelope(Context& context, bool doubtful) {
  Input& input = context.input;
  bool has_arguments = false;
  co_await input.expect("{");
  while (true) {
    const std::string key = co_await read_string(input, kMaxNameBytes);
    co_await input.expect(":");
    if ((key == "arguments" || key == "parameters") && !has_arguments) {
      has_arguments = true;
      co_await read_wrapped_arguments(context);
    } else if (key == "name" && context.output.call_name().empty()) {
      std::string name = co_await read_string(input, kMaxNameBytes);
      doubtful ? name_known_call(context, std::move(name)) : context.output.name_call(std::move(name));
    } else if (key == "id" || key == "type") {
      std::string value = co_await read_string(input, kMaxNameBytes);
      if (key == "id") context.output.label_call(std::move(value));
    } else {
      throw Malformed();
    }
    co_await input.skip_space();
    if (!co_await input.take(",")) break;
  }
  co_await input.expect("}");
  if (context.output.call_name().empty() || (doubtful && !has_arguments)) throw Malformed();
  if (!has_arguments) context.output.add_arguments("{}");
}

Step<> read_marked_envelope(Context& context) {
  return read_envelope(context, false);
}

/// Reads calls in brackets, with commas between them.
Step<> read_call_list(Context& context, Step<> (*read_call)(Context&)) {
  Input& input = context.input;
  co_await input.expect("[");
  while (true) {
    co_await read_call(context);
    context.output.end_call();
    co_await input.skip_space();
    if (!co_await input.take(",")) break;
    stop_after_last_call(context);
  }
  if (co_await input.take("]")) input.mark();
}

/// Whether a JSON value that starts with `first` is to be taken as such, and not as the text of a string.
bool is_typed(char first, const ValueTypes& types) {
  if (first == '"') return false;
  if (!types.string) return true;
  if (first == '{') return types.object;
  if (first == '[') return types.array;
  if (first == 't' || first == 'f') return types.boolean;
  return first == 'n' ? types.null : types.number;
}

/// How many bytes of a value may pass before it is sure to be a string.
std::size_t undecided_bytes(const ValueTypes& types) {
  if (!types.string || types.number || types.array || types.object) return kMaxUndecidedBytes;
  return types.boolean || types.null ? std::string_view("false").size() : 0;
}

/// What ends a value that has no quotes.
struct ValueEnd {
  std::string_view marker;
  std::span<const std::string_view> followers;  ///< A value may spell its marker, unless one of these comes next.
  bool after_line_end = false;                  ///< A line end before the marker is not part of the value.
};

/// The length of the value's end, if that is at the cursor.
Step<std::size_t> measure_value_end(Context& context, const ValueEnd& end) {
  Input& input = context.input;
  const int first = co_await input.peek();
  std::size_t length = end.after_line_end && first == '\n' ? 1 : 0;
  if (!co_await input.sees(end.marker, length)) co_return 0;
  length += end.marker.size();
  const std::size_t space = co_await input.space_ahead(length);
  for (const std::string_view follower : end.followers) {
    if (co_await input.sees(context.spelled(follower), length + space)) co_return length;
  }
  co_return input.ran_out() ? length : 0;
}

/// Reads a member whose value has no quotes, so that only the schema can tell its type. Strings are streamed.
Step<> read_bare_member(Context& context, const std::string& key, const ValueEnd& end, bool is_first) {
  Input& input = context.input;
  Output& output = context.output;
  output.add_arguments(member_opening(key, is_first));
  const ToolSignatures::Signature* tool = context.spec.tools->find(output.call_name());
  const ValueTypes types = tool != nullptr ? tool->types_of(key) : ValueTypes();
  const std::size_t patience = undecided_bytes(types);
  std::string undecided;
  bool is_string = false;
  const auto settle_as_string = [&] {
    output.add_arguments("\"" + escape_json(undecided));
    is_string = true;
  };
  while (true) {
    const int next = co_await input.peek();
    if (next == kEnd) {
      if (!is_string) settle_as_string();
      throw Malformed();
    }
    if (next == '\n' || static_cast<char>(next) == end.marker.front()) {
      if (!input.pass(co_await measure_value_end(context, end)).empty()) break;
    }
    if (is_string) {
      output.add_arguments(escape_json(input.pass()));
    } else {
      undecided += input.pass();
      if (undecided.size() > patience) settle_as_string();
    }
  }
  if (!is_string) {
    const std::optional<std::string> json = json_of_literal(undecided, Notation::python);
    if (json && is_typed(json->front(), types)) co_return output.add_arguments(*json);
    settle_as_string();
  }
  output.add_arguments("\"");
}

Step<> read_qwen_xml(Context& context) {
  static constexpr std::string_view kFollowers[] = {marker::kParameter, marker::kFunctionEnd, marker::kCallEnd};
  const ValueEnd end{marker::kParameterEnd, kFollowers, true};
  Input& input = context.input;
  // Qwen3-Coder sometimes leaves out the outer tags.
  const bool is_wrapped = co_await input.take(context.spelled(marker::kCall));
  co_await input.expect(marker::kFunction);
  std::string name = co_await input.name("<>");
  is_wrapped ? context.output.name_call(std::move(name)) : name_known_call(context, std::move(name));
  co_await input.expect(">");
  context.output.add_arguments("{");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (!co_await input.take(marker::kParameter)) break;
    const std::string key = co_await input.name(">");
    co_await input.expect(">");
    co_await input.take("\n");
    co_await read_bare_member(context, key, end, is_first);
  }
  const bool is_closed = co_await input.take(marker::kFunctionEnd);
  const std::size_t space = co_await input.space_ahead();
  if (co_await input.sees(context.spelled(marker::kCallEnd), space)) {
    input.pass(space + context.spelled(marker::kCallEnd).size());
  } else if (!is_closed || context.was_cut()) {
    throw Malformed();
  }
  context.output.add_arguments("}");
  context.output.end_call();
}

Step<> read_glm(Context& context) {
  static constexpr std::string_view kFollowers[] = {marker::kKey, marker::kCallEnd};
  const ValueEnd end{context.spelled(marker::kValueEnd), kFollowers};
  Input& input = context.input;
  co_await input.expect(context.spelled(marker::kCall));
  context.output.name_call(co_await input.name("<{( "));
  context.output.add_arguments("{");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (!co_await input.take(context.spelled(marker::kKey))) break;
    const std::string key = co_await input.name("<");
    co_await input.expect(context.spelled(marker::kKeyEnd));
    co_await input.expect(context.spelled(marker::kValue));
    co_await read_bare_member(context, key, end, is_first);
  }
  co_await read_closing(context, marker::kCallEnd);
  context.output.add_arguments("}");
  context.output.end_call();
}

Step<> read_hermes(Context& context) {
  Input& input = context.input;
  co_await input.expect(context.spelled(marker::kCall));
  co_await input.skip_space();
  const bool is_list = co_await input.sees("[");
  if (is_list) {
    co_await read_call_list(context, read_marked_envelope);
  } else {
    co_await read_envelope(context, false);
  }
  co_await read_closing(context, marker::kCallEnd);
  if (!is_list) context.output.end_call();
}

Step<> read_llama3(Context& context) {
  Input& input = context.input;
  const bool is_tagged = co_await input.take(context.spelled(marker::kPythonTag));
  co_await read_envelope(context, !is_tagged);
  context.output.end_call();
  const std::size_t space = co_await input.space_ahead();
  if (co_await input.sees(";", space)) input.pass(space + 1);
}

Step<> read_mistral(Context& context) {
  Input& input = context.input;
  co_await input.expect(context.spelled(marker::kMistralCalls));
  co_await input.skip_space();
  if (co_await input.sees("[")) co_return co_await read_call_list(context, read_marked_envelope);
  context.output.name_call(co_await input.name("[{ "));
  if (co_await input.take(context.spelled(marker::kMistralId))) context.output.label_call(co_await input.name("[{"));
  co_await input.take(context.spelled(marker::kMistralArguments));
  co_await read_json_arguments(context);
  context.output.end_call();
}

/// Reads name(key=value, ...), or the JSON that LFM2 writes when it is asked to.
Step<> read_python_call(Context& context) {
  Input& input = context.input;
  co_await input.skip_space();
  if (co_await input.sees("{")) co_return co_await read_envelope(context, false);
  context.output.name_call(co_await input.name("(]< "));
  co_await input.expect("(");
  const JsonSink sink = arguments_sink(context);
  sink("{");
  for (bool is_first = true;; is_first = false) {
    co_await input.skip_space();
    if (co_await input.sees(")")) break;
    const std::string key = co_await input.name("=,)\"'");
    co_await input.expect("=");
    sink(member_opening(key, is_first));
    co_await copy_value(input, Notation::python, sink, 1);
    co_await input.skip_space();
    if (!co_await input.take(",")) break;
  }
  co_await input.expect(")");
  sink("}");
}

Step<> read_lfm2(Context& context) {
  co_await context.input.expect(context.spelled(marker::kLfmCalls));
  co_await read_call_list(context, read_python_call);
  co_await read_closing(context, marker::kLfmCallsEnd);
}

}  // namespace

Step<bool> sees_call(Context& context, std::size_t ahead) {
  const CallSyntax syntax = context.spec.format.syntax;
  if (co_await context.input.sees(context.spelled(context.spec.format.call_opening()), ahead)) co_return true;
  if (syntax == CallSyntax::qwen_xml) co_return co_await context.input.sees(marker::kFunction, ahead);
  const bool may_be_bare = !context.output.has_content() && context.spec.start != ReplyStart::continued;
  if (syntax == CallSyntax::llama3 && may_be_bare) co_return co_await context.input.sees("{", ahead);
  co_return false;
}

Step<> read_calls(Context& context) {
  switch (context.spec.format.syntax) {
    case CallSyntax::qwen_xml:
      return read_qwen_xml(context);
    case CallSyntax::glm:
      return read_glm(context);
    case CallSyntax::llama3:
      return read_llama3(context);
    case CallSyntax::mistral_list:
    case CallSyntax::mistral:
      return read_mistral(context);
    case CallSyntax::lfm2:
      return read_lfm2(context);
    case CallSyntax::gemma4:
      return read_gemma_call(context);
    default:
      return read_hermes(context);
  }
}

Step<> read_json_arguments(Context& context) {
  co_await context.input.skip_space();
  if (!co_await context.input.sees("{")) throw Malformed();
  const JsonSink sink = arguments_sink(context);
  co_await copy_value(context.input, Notation::json, sink);
}

Step<> read_closing(Context& context, std::string_view marker) {
  co_await context.input.skip_space();
  const int next = co_await context.input.peek();
  if (next != kEnd || context.cut) co_await context.input.expect(context.spelled(marker));
}

void stop_after_last_call(Context& context) {
  if (context.spec.single_call && context.output.calls_ended() > 0) context.output.stop();
}

}  // namespace quire::reply
