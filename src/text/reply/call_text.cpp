#include "text/reply/call_text.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "text/reply/literals.h"
#include "text/reply/markup.h"

namespace quire {
namespace {

std::string json_string(std::string_view text) {
  return '"' + reply::escape_json(text) + '"';
}

void write_string(MarkedText& out, std::string_view text, std::string_view quote) {
  out.add_markup(quote);
  out.add(quote.empty() ? json_string(text) : std::string(text));
  out.add_markup(quote);
}

/// `style` is the value's own. The layout has that of the values inside it.
void write_value(MarkedText& out, const Json& value, const grammar::LiteralStyle& style, const CallLayout& layout) {
  check_interrupts();
  if (value.is_string()) return write_string(out, value.get_ref<const std::string&>(), layout.quote);
  if (!value.is_structured()) return out.add(value.is_number() ? value.dump() : style.word_for(value));
  const bool is_marked = !layout.quote.empty();
  out.add(value.is_object() ? "{" : "[");
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin()) out.add(is_marked ? "," : ", ");
    if (value.is_object()) out.add(is_marked ? member.key() + ":" : json_string(member.key()) + ": ");
    write_value(out, *member, layout.inner, layout);
  }
  out.add(value.is_object() ? "}" : "]");
}

struct Filling {
  std::string_view slot;
  std::string_view word;
};

/// The words count as the request's.
void write_markup(MarkedText& out, std::string_view markup, std::initializer_list<Filling> fillings) {
  while (!markup.empty()) {
    const std::string_view fixed = reply::before_slots(markup);
    out.add_markup(fixed);
    markup.remove_prefix(fixed.size());
    if (markup.empty()) break;
    const auto* filling = std::ranges::find(fillings, reply::take_unit(markup), &Filling::slot);
    if (filling != fillings.end()) out.add(filling->word);
  }
}

void write_arguments(MarkedText& out, const CallLayout& layout, const Json& arguments) {
  if (arguments.is_string()) return out.add(arguments.get_ref<const std::string&>());
  if (layout.shape == ArgumentShape::json) return out.add(json_text(arguments));
  for (auto member = arguments.begin(); member != arguments.end(); ++member) {
    check_interrupts();
    if (member != arguments.begin()) out.add_markup(layout.between);
    const Filling key{reply::kKeySlot, member.key()};
    write_markup(out, layout.before_value, {key, {reply::kTypeSlot, layout.type_words[grammar::type_of(*member)]}});
    if (member->is_string() && layout.shape == ArgumentShape::tagged) {
      out.add(member->get_ref<const std::string&>());
    } else {
      write_value(out, *member, layout.outer, layout);
    }
    write_markup(out, layout.after_value, {key});
  }
}

}  // namespace

void MarkedText::add_markup(std::string_view markup) {
  if (!markup.empty()) own.push_back({text.size(), text.size() + markup.size()});
  text += markup;
}

void MarkedText::add(const MarkedText& other) {
  for (const ByteRange& range : other.own) own.push_back({text.size() + range.begin, text.size() + range.end});
  text += other.text;
}

MarkedText write_calls(const CallLayout& layout, std::span<const WrittenCall> calls) {
  MarkedText out;
  out.add_markup(layout.opening);
  for (const WrittenCall& call : calls) {
    check_interrupts();
    if (&call != calls.data()) out.add_markup(layout.separator);
    const std::string name = layout.spell(call.name);
    const std::string index = std::to_string(layout.first_index + (&call - calls.data()));
    const std::string id = short_id_for(index);
    const std::initializer_list<Filling> fillings{
        {reply::kNameSlot, name}, {reply::kIndexSlot, index}, {reply::kIdSlot, id}};
    write_markup(out, layout.head, fillings);
    write_arguments(out, layout, call.arguments);
    write_markup(out, layout.tail, fillings);
  }
  out.add_markup(layout.closing);
  return out;
}

std::string json_text(const Json& value) {
  MarkedText out;
  write_value(out, value, {}, {});
  return std::move(out.text);
}

MarkedText describe_tools(const CallSyntax& syntax, const Toolbox& tools) {
  MarkedText out;
  // Small models are touchy about these words; tests/api/test_real_tools.py holds them to their effect.
  out.add("You have these tools:\n<tools>");
  for (const Toolbox::Tool& tool : tools.tools()) {
    check_interrupts();
    if (&tool != tools.tools().data()) out.add("\n");
    out.add("{\"name\": " + json_string(tool.name));
    if (!tool.description.empty()) out.add(", \"description\": " + json_string(tool.description));
    if (tool.parameters != nullptr) out.add(", \"parameters\": " + json_text(*tool.parameters));
    out.add("}");
  }
  out.add("</tools>\n\nIf a tool suits the request, your reply MUST be a call");
  if (syntax.is_plain()) out.add(" inside <tool_call> tags,");
  out.add(" in exactly this format, with NO other text:\n");
  const Json arguments{{"parameter", "value"}};
  const WrittenCall example{"function_name", arguments};
  out.add(write_calls(syntax.layout(), {&example, 1}));
  return out;
}

}  // namespace quire
