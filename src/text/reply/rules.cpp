#include "text/reply/rules.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "base/strings.h"
#include "text/reply/call_text.h"
#include "text/reply/markers.h"
#include "text/reply/signatures.h"

namespace quire {
namespace {

using grammar::choice;
using grammar::free_text;
using grammar::literal;
using grammar::maybe;
using grammar::Rule;
using grammar::sequence;

constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
constexpr std::string_view kPreamble = "<|channel|>commentary<|message|>";
constexpr std::string_view kFinal = "<|channel|>final<|message|>";
constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";

Rule markup(std::string_view text) {
  return text.empty() ? Rule() : grammar::markup(std::string(text));
}

/// In the order of Jinja's `dictsort`, at any depth. A grammar writes an object's keys in the order of its schema.
Json with_sorted_keys(const Json& value) {
  check_interrupts();
  if (!value.is_structured()) return value;
  Json sorted(value.type());
  if (value.is_array()) {
    for (const Json& item : value) sorted.push_back(with_sorted_keys(item));
    return sorted;
  }
  std::multimap<std::string, const Json::object_t::value_type*> by_key;
  for (const auto& member : value.get_ref<const Json::object_t&>()) {
    by_key.emplace(lower_case(member.first), &member);
  }
  auto& members = sorted.get_ref<Json::object_t&>();
  members.reserve(by_key.size());
  for (const auto& [key, member] : by_key) members.emplace_back(member->first, with_sorted_keys(member->second));
  return sorted;
}

class ReplyRules {
 public:
  ReplyRules(const ReplySpec& spec, const ReplyDemands& demands)
      : spec_(spec), format_(spec.format), demands_(demands), layout_(layout_of(format_)) {}

  Rule tagged() const {
    if (demands_.must_call) return sequence({thoughts(), calls()});
    if (demands_.answer) return sequence({thoughts(), choice({*demands_.answer, calls()})});
    // Llama's calls have no marker, so they come instead of text.
    if (format_.syntax == CallSyntax::llama3) return sequence({thoughts(), choice({free_text(openings()), calls()})});
    return sequence({thoughts(), free_text(openings()), maybe(calls())});
  }

  Rule harmony() const {
    const Rule text = free_text({std::string(marker::kMessageEnd), std::string(marker::kStart)});
    const Rule answer = demands_.answer.value_or(text);
    if (spec_.start == ReplyStart::continued) {
      return demands_.must_call ? sequence({markup(kNextMessage), calls()}) : answer;
    }
    const auto message = [&](std::string_view header) {
      return maybe(sequence({markup(header), text, markup(kNextMessage)}));
    };
    if (demands_.must_call) return sequence({message(kAnalysis), calls()});
    return sequence(
        {message(kAnalysis), choice({sequence({markup(kFinal), answer}), sequence({message(kPreamble), calls()})})});
  }

 private:
  Rule thoughts() const {
    if (!format_.think) return {};
    const ThinkTags& tags = *format_.think;
    Rule rest = sequence({free_text({tags.close}), markup(tags.close), literal(tags.after)});
    if (spec_.start == ReplyStart::thoughts) return rest;
    if (spec_.start != ReplyStart::turn) return {};
    return maybe(sequence({literal(format_.breaks_lines ? "\n" : ""), markup(tags.opening()), rest}));
  }

  /// What the parser would take for the start of a call.
  std::vector<std::string> openings() const {
    std::vector<std::string> markers{std::string(format_.call_opening())};
    if (format_.syntax == CallSyntax::qwen_xml) markers.emplace_back(marker::kFunction);
    if (format_.syntax == CallSyntax::llama3 && spec_.tools) {
      for (const ToolSignatures::Signature& tool : spec_.tools->all()) {
        check_interrupts();
        markers.push_back(std::string(layout_.before_name) + layout_.spell(tool.name) + '"');
      }
    }
    return markers;
  }

  /// Matches nothing if no tool is callable.
  Rule calls() const {
    std::vector<Rule> each;
    each.reserve(demands_.callable.size());
    const Rule id = label();
    for (const Toolbox::Tool* tool : demands_.callable) {
      check_interrupts();
      each.push_back(sequence({heading(*tool, id), arguments(*tool)}));
    }
    if (each.empty()) return choice({});
    const Rule call = sequence({choice(std::move(each)), markup(layout_.after_arguments)});
    const bool is_single =
        spec_.single_call || format_.syntax == CallSyntax::harmony || format_.syntax == CallSyntax::llama3;
    const Rule all = is_single ? call : grammar::repeat(call, 1, {}, markup(layout_.separator));
    // An untrained model seldom ends its turn here, and would be forced to call again. The parser stops it instead.
    if (format_.syntax == CallSyntax::plain && !is_single) return sequence({all, free_text(openings())});
    return sequence({markup(layout_.opening), all, markup(layout_.closing)});
  }

  Rule heading(const Toolbox::Tool& tool, const Rule& id) const {
    const Rule name = literal(layout_.spell(tool.name));
    Rule as_rendered = sequence({markup(layout_.before_name), name, id, markup(layout_.after_name)});
    if (demands_.must_call) return as_rendered;
    // A model that is left to choose must find the way of calling that it favours.
    if (format_.syntax == CallSyntax::llama3) return sequence({maybe(markup(marker::kPythonTag)), as_rendered});
    if (format_.syntax != CallSyntax::harmony) return as_rendered;
    return choice({as_rendered, sequence({markup("<|channel|>commentary to=functions."), name,
                                          markup(" <|constrain|>json<|message|>")})});
  }

  Rule label() const {
    if (!format_.labels_calls) return {};
    std::vector<Rule> characters;
    for (const char character : kMistralIdCharacters) characters.push_back(literal({character}));
    return sequence(
        {markup(marker::kMistralId), grammar::repeat(choice(characters), kMistralIdLength, kMistralIdLength)});
  }

  Rule arguments(const Toolbox::Tool& tool) const {
    if (tool.parameters == nullptr) return literal(layout_.has_json_arguments() ? "{}" : "");
    grammar::SchemaOptions options{parameters_field(tool), tool.strict, true};
    if (layout_.has_json_arguments()) return grammar::json_object(*tool.parameters, std::move(options));
    grammar::ArgumentSyntax syntax{markup(layout_.before_key), markup(layout_.after_key), markup(layout_.after_value),
                                   markup(layout_.between_arguments)};
    if (!layout_.string_end.empty()) syntax.raw_string_ends.emplace_back(layout_.string_end);
    syntax.python = format_.syntax == CallSyntax::lfm2 || (format_.python_scalars && has_only_scalars(tool));
    if (layout_.quote.empty()) return grammar::arguments(*tool.parameters, std::move(options), std::move(syntax));
    syntax.quote = markup(layout_.quote);
    if (format_.python_null) syntax.null_word = "None";
    return grammar::arguments(with_sorted_keys(*tool.parameters), std::move(options), std::move(syntax));
  }

  /// Templates that write `True` for an argument still write `true` inside one.
  bool has_only_scalars(const Toolbox::Tool& tool) const {
    const auto& arguments = spec_.tools->find(tool.name)->arguments;
    const auto is_scalar = [](const ToolSignatures::Argument& each) { return !each.types.array && !each.types.object; };
    return !arguments.empty() && std::ranges::all_of(arguments, is_scalar);
  }

  const ReplySpec& spec_;
  const ReplyFormat& format_;
  const ReplyDemands& demands_;
  CallLayout layout_;
};

}  // namespace

grammar::Rule reply_rule(const ReplySpec& spec, const ReplyDemands& demands) {
  const ReplyRules rules(spec, demands);
  return spec.format.syntax == CallSyntax::harmony ? rules.harmony() : rules.tagged();
}

std::string parameters_field(const Toolbox::Tool& tool) {
  return fmt::format("tools[{}].function.parameters", tool.index);
}

std::optional<ThinkingBudget> thinking_budget(const ReplySpec& spec, int tokens) {
  if (spec.start == ReplyStart::answer || spec.start == ReplyStart::continued) return std::nullopt;
  if (spec.format.syntax == CallSyntax::harmony) {
    return ThinkingBudget{tokens, std::string(kAnalysis), std::string(marker::kMessageEnd),
                          std::string(kNextMessage) + std::string(spec.tools ? "" : kFinal)};
  }
  if (!spec.format.think) return std::nullopt;
  const ThinkTags& tags = *spec.format.think;
  return ThinkingBudget{tokens, spec.start == ReplyStart::thoughts ? "" : tags.opening(), tags.close,
                        tags.padding + tags.close + tags.after};
}

}  // namespace quire
