#include "text/reply/call_text.h"

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "text/reply/literals.h"
#include "text/reply/markers.h"

namespace quire {
namespace {

std::string json_string(std::string_view text) {
  return '"' + reply::escape_json(text) + '"';
}

/// In the layout of Python's `json.dumps`, which is what models have read.
void append_value(std::string& out, const Json& value, bool python) {
  check_interrupts();
  if (value.is_string()) {
    out += json_string(value.get_ref<const std::string&>());
  } else if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto member = value.begin(); member != value.end(); ++member) {
      if (member != value.begin()) out += ", ";
      if (value.is_object()) out += json_string(member.key()) + ": ";
      append_value(out, *member, python);
    }
    out += value.is_object() ? '}' : ']';
  } else if (python && !value.is_number()) {
    out += value.is_null() ? "None" : value.get<bool>() ? "True" : "False";
  } else {
    out += value.dump();
  }
}

void write_gemma_value(MarkedText& out, const Json& value) {
  if (value.is_string()) {
    out.add_markup(marker::kGemmaQuote);
    out.add(value.get_ref<const std::string&>());
    out.add_markup(marker::kGemmaQuote);
  } else if (value.is_structured()) {
    out.add(value.is_object() ? "{" : "[");
    for (auto member = value.begin(); member != value.end(); ++member) {
      check_interrupts();
      if (member != value.begin()) out.add(",");
      if (value.is_object()) out.add(member.key() + ":");
      write_gemma_value(out, *member);
    }
    out.add(value.is_object() ? "}" : "]");
  } else {
    out.add(value.dump());
  }
}

void write_arguments(MarkedText& out, const ReplyFormat& format, const CallLayout& layout, const Json& arguments) {
  if (arguments.is_string()) return out.add(arguments.get_ref<const std::string&>());
  if (layout.has_json_arguments()) return append_value(out.text, arguments, false);
  for (auto member = arguments.begin(); member != arguments.end(); ++member) {
    check_interrupts();
    if (member != arguments.begin()) out.add_markup(layout.between_arguments);
    out.add_markup(layout.before_key);
    out.add(member.key());
    out.add_markup(layout.after_key);
    if (format.syntax == CallSyntax::gemma4) {
      write_gemma_value(out, *member);
    } else if (member->is_string() && layout.has_bare_strings()) {
      out.add(member->get_ref<const std::string&>());
    } else {
      append_value(out.text, *member, format.syntax == CallSyntax::lfm2);
    }
    out.add_markup(layout.after_value);
  }
}

CallLayout glm_layout(bool breaks_lines) {
  return {.before_name = marker::kCall,
          .after_name = breaks_lines ? "\n" : "",
          .after_arguments = marker::kCallEnd,
          .separator = breaks_lines ? "\n" : "",
          .before_key = marker::kKey,
          .after_key = breaks_lines ? "</arg_key>\n<arg_value>" : "</arg_key><arg_value>",
          .after_value = breaks_lines ? "</arg_value>\n" : marker::kValueEnd,
          .string_end = marker::kValueEnd};
}

}  // namespace

std::string CallLayout::spell(std::string_view name) const {
  return before_name.ends_with('"') ? reply::escape_json(name) : std::string(name);
}

CallLayout layout_of(const ReplyFormat& format) {
  switch (format.syntax) {
    case CallSyntax::qwen_xml:
      return {.before_name = "<tool_call>\n<function=",
              .after_name = ">\n",
              .after_arguments = "</function>\n</tool_call>",
              .separator = "\n",
              .before_key = marker::kParameter,
              .after_key = ">\n",
              .after_value = "\n</parameter>\n",
              .string_end = marker::kParameterEnd};
    case CallSyntax::glm:
      return glm_layout(format.breaks_lines);
    case CallSyntax::harmony:
      return {.before_name = " to=functions.",
              .after_name = "<|channel|>commentary json<|message|>",
              .separator = "<|call|><|start|>assistant"};
    case CallSyntax::llama3:
      return {.before_name = R"({"name": ")",
              .after_name = R"(", "parameters": )",
              .after_arguments = "}",
              .separator = "; "};
    case CallSyntax::mistral_list:
      return {.opening = "[TOOL_CALLS][",
              .before_name = R"({"name": ")",
              .after_name = R"(", "arguments": )",
              .after_arguments = "}",
              .separator = ", ",
              .closing = "]"};
    case CallSyntax::mistral:
      return {.before_name = marker::kMistralCalls, .after_name = marker::kMistralArguments};
    case CallSyntax::lfm2:
      return {.opening = "<|tool_call_start|>[",
              .after_name = "(",
              .after_arguments = ")",
              .separator = ", ",
              .closing = "]<|tool_call_end|>",
              .after_key = "=",
              .between_arguments = ", "};
    case CallSyntax::gemma4:
      return {.before_name = "<|tool_call>call:",
              .after_name = "{",
              .after_arguments = "}<tool_call|>",
              .after_key = ":",
              .between_arguments = ",",
              .string_end = marker::kGemmaQuote,
              .quote = marker::kGemmaQuote};
    default:
      return {.before_name = "<tool_call>\n{\"name\": \"",
              .after_name = R"(", "arguments": )",
              .after_arguments = "}\n</tool_call>",
              .separator = "\n"};
  }
}

void MarkedText::add_markup(std::string_view markup) {
  if (!markup.empty()) own.push_back({text.size(), text.size() + markup.size()});
  text += markup;
}

void MarkedText::add(const MarkedText& other) {
  for (const ByteRange& range : other.own) own.push_back({text.size() + range.begin, text.size() + range.end});
  text += other.text;
}

MarkedText write_calls(const ReplyFormat& format, std::span<const WrittenCall> calls) {
  const CallLayout layout = layout_of(format);
  MarkedText out;
  out.add_markup(layout.opening);
  for (const WrittenCall& call : calls) {
    check_interrupts();
    if (&call != calls.data()) out.add_markup(layout.separator);
    out.add_markup(layout.before_name);
    out.add(layout.spell(call.name));
    out.add_markup(layout.after_name);
    write_arguments(out, format, layout, call.arguments);
    out.add_markup(layout.after_arguments);
  }
  out.add_markup(layout.closing);
  return out;
}

MarkedText describe_tools(const ReplyFormat& format, const Toolbox& tools) {
  MarkedText out;
  // Small models are touchy about these words; tests/api/test_real_tools.py holds them to their effect.
  out.add("You have these tools:\n<tools>");
  for (const Toolbox::Tool& tool : tools.tools()) {
    check_interrupts();
    if (&tool != tools.tools().data()) out.add("\n");
    out.add("{\"name\": " + json_string(tool.name));
    if (!tool.description.empty()) out.add(", \"description\": " + json_string(tool.description));
    if (tool.parameters != nullptr) {
      out.add(", \"parameters\": ");
      append_value(out.text, *tool.parameters, false);
    }
    out.add("}");
  }
  out.add("</tools>\n\nIf a tool suits the request, your reply MUST be a call");
  if (format.syntax == CallSyntax::plain) out.add(" inside <tool_call> tags,");
  out.add(" in exactly this format, with NO other text:\n");
  const Json arguments{{"parameter", "value"}};
  const WrittenCall example{"function_name", arguments};
  out.add(write_calls(format, {&example, 1}));
  return out;
}

}  // namespace quire
