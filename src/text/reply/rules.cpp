#include "text/reply/rules.h"

#include <algorithm>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "base/strings.h"
#include "text/reply/markup.h"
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

Rule word_of(std::string_view letters, std::size_t least, std::size_t most) {
  std::vector<Rule> each;
  for (const char letter : letters) each.push_back(literal({letter}));
  return grammar::repeat(choice(std::move(each)), static_cast<int>(least), static_cast<int>(most));
}

/// The markup before the first `slot`, and that after it.
std::pair<std::string_view, std::string_view> around(std::string_view text, std::string_view slot) {
  const std::size_t at = text.find(slot);
  return {text.substr(0, at), at == std::string_view::npos ? "" : text.substr(at + slot.size())};
}

grammar::ArgumentSyntax argument_syntax(const CallLayout& layout) {
  const auto [before_key, after_key] = around(layout.before_value, reply::kKeySlot);
  const auto [before_type, after_type] = around(after_key, reply::kTypeSlot);
  const auto [after_value, after_closing_key] = around(layout.after_value, reply::kKeySlot);
  grammar::ArgumentSyntax syntax{markup(before_key), markup(before_type), markup(after_value), markup(layout.between)};
  if (layout.shape == ArgumentShape::tagged) syntax.raw_string_ends.emplace_back(reply::trimmed(after_value));
  if (!layout.quote.empty()) {
    syntax.raw_string_ends.push_back(layout.quote);
    syntax.quote = markup(layout.quote);
  }
  syntax.outer = layout.outer;
  syntax.inner = layout.inner;
  std::ranges::transform(layout.type_words.items, syntax.before_type.items.begin(),
                         [rest = std::string(after_type)](const std::string& word) { return markup(word + rest); });
  if (after_value != layout.after_value) syntax.after_closing_name = markup(after_closing_key);
  return syntax;
}

/// The calls that a reply may make, written as its template will render them.
class CallRules {
 public:
  CallRules(const ReplySpec& spec, const ReplyDemands& demands)
      : spec_(spec), syntax_(spec.format.calls), layout_(syntax_.layout()), demands_(demands) {
    check(spec.tools || demands.callable.empty(), "the tools that a reply may call have signatures");
    if (layout_.shape != ArgumentShape::json) arguments_ = argument_syntax(layout_);
    if (syntax_.dictates_ids()) {
      id_ = syntax_.ids == CallIds::nine_characters ? word_of(kShortIdCharacters, kShortIdLength, kShortIdLength)
                                                    : word_of(std::string(kShortIdCharacters) + "_-", 1, kMaxIdLength);
    }
  }

  /// Matches nothing if no tool is callable.
  Rule calls() const {
    if (demands_.callable.empty()) return choice({});
    const bool is_single = spec_.single_call || layout_.is_single;
    Rule all = call(literal(std::to_string(syntax_.first_index(spec_.earlier_calls))));
    if (!is_single && reply::holds(layout_.head + layout_.tail, reply::kIndexSlot)) {
      all = sequence({all, grammar::repeat(sequence({markup(layout_.separator), call(word_of("0123456789", 1, 6))}))});
    } else if (!is_single) {
      all = grammar::repeat(all, 1, {}, markup(layout_.separator));
    }
    // An untrained model seldom ends its turn here, and would be forced to call again. The parser stops it instead.
    if (syntax_.is_plain() && !is_single) return sequence({all, free_text(triggers())});
    return sequence({markup(layout_.opening), all, closing()});
  }

  /// What the parser would take for the start of a call.
  std::vector<std::string> triggers() const {
    std::set<std::string> found;
    for (const CallLayout& layout : syntax_.layouts) {
      if (!layout.is_bare()) found.insert(layout.trigger());
      if (!layout.is_bare() || !spec_.tools) continue;
      const std::string start = layout.opening + layout.head;
      const auto [before_name, after_name] = around(start, reply::kNameSlot);
      for (const ToolSignatures::Signature& tool : spec_.tools->all()) {
        check_interrupts();
        found.insert(fmt::format("{}{}{}", before_name, layout.spell(tool.name), reply::first_unit(after_name)));
      }
    }
    return {found.begin(), found.end()};
  }

 private:
  Rule call(const Rule& index) const {
    std::vector<Rule> each;
    each.reserve(demands_.callable.size());
    for (const Toolbox::Tool* tool : demands_.callable) {
      check_interrupts();
      const Rule name = literal(layout_.spell(tool->name));
      Rule head = filled(layout_.head, name, index);
      // A model that is left to choose must find the way of calling that it favours.
      if (!demands_.must_call && !syntax_.favoured_head.empty()) {
        head = choice({head, filled(syntax_.favoured_head, name, index)});
      }
      each.push_back(sequence({head, arguments(*tool), filled(layout_.tail, name, index)}));
    }
    return choice(std::move(each));
  }

  Rule filled(std::string_view text, const Rule& name, const Rule& index) const {
    std::vector<Rule> parts;
    while (!text.empty()) {
      const std::string_view fixed = reply::before_slots(text);
      parts.push_back(markup(fixed));
      text.remove_prefix(fixed.size());
      if (text.empty()) break;
      const std::string_view slot = reply::take_unit(text);
      parts.push_back(slot == reply::kNameSlot ? name : slot == reply::kIdSlot ? id_ : index);
    }
    return sequence(std::move(parts));
  }

  Rule arguments(const Toolbox::Tool& tool) const {
    if (tool.parameters == nullptr) return literal(arguments_ ? "" : "{}");
    grammar::SchemaOptions options{parameters_field(tool), tool.strict, layout_.is_canonical};
    const Json sorted = layout_.sorts_keys ? with_sorted_keys(*tool.parameters) : Json();
    const Json& schema = layout_.sorts_keys ? sorted : *tool.parameters;
    if (!arguments_) return grammar::json_object(schema, std::move(options));
    grammar::ArgumentSyntax syntax = *arguments_;
    // Where a closing tag holds its key, a string may hold any tag but those of the tool's keys.
    if (layout_.shape == ArgumentShape::tagged && syntax.after_closing_name) {
      const std::vector<ToolSignatures::Argument>& keys = spec_.tools->find(tool.name)->arguments;
      if (!keys.empty()) syntax.raw_string_ends.clear();
      for (const ToolSignatures::Argument& key : keys) {
        syntax.raw_string_ends.push_back(
            reply::replaced(reply::trimmed(layout_.after_value), reply::kKeySlot, key.name));
      }
    }
    return grammar::arguments(schema, std::move(options), std::move(syntax));
  }

  /// Its last tag may be one of the model's end tokens, which are allowed only where a reply may end.
  Rule closing() const {
    const std::string_view text = layout_.closing;
    const std::string_view last = reply::last_unit(text);
    if (!reply::is_tag(last)) return markup(text);
    return sequence({markup(text.substr(0, text.rfind(last))), maybe(markup(last))});
  }

  const ReplySpec& spec_;
  const CallSyntax& syntax_;
  const CallLayout& layout_;
  const ReplyDemands& demands_;
  std::optional<grammar::ArgumentSyntax> arguments_;  ///< Unless they are JSON.
  Rule id_;
};

/// `text`, with or without the tags that the model puts around its answer.
Rule in_answer_tags(const Rule& text, const std::optional<AnswerTags>& tags) {
  if (!tags) return text;
  return sequence({maybe(markup(tags->open + tags->padding)), text, maybe(markup(tags->padding + tags->close))});
}

Rule tagged_reply(const ReplySpec& spec, const ReplyDemands& demands) {
  const ReplyFormat& format = spec.format;
  const CallRules rules(spec, demands);
  const Rule calls = rules.calls();
  // Calls that have no marker come instead of text.
  const bool follows_text = !demands.must_call && !demands.answer && !format.calls.layout().is_bare();
  const Rule text = in_answer_tags(demands.answer ? *demands.answer : free_text(rules.triggers()), format.answer);
  const auto rest = [&](std::string_view before_text, std::string_view before_calls) {
    if (follows_text) return sequence({markup(before_text), text, maybe(calls)});
    Rule only_calls = sequence({markup(before_calls), calls});
    return demands.must_call ? only_calls : choice({sequence({markup(before_text), text}), only_calls});
  };

  Rule unthinking = rest("", spec.start == ReplyStart::continued ? "" : format.calls.at_start);
  if (!format.think || spec.start == ReplyStart::answer || spec.start == ReplyStart::continued) return unthinking;
  const ThinkTags& tags = *format.think;
  const Rule closed =
      sequence({markup(tags.close), rest(tags.after, format.calls.after_thoughts.value_or(tags.after))});
  std::vector<std::string> ends = format.calls.ends_thoughts ? rules.triggers() : std::vector<std::string>();
  ends.push_back(tags.close);
  Rule thinking = sequence({free_text(std::move(ends)), format.calls.ends_thoughts ? choice({closed, calls}) : closed});
  if (spec.start == ReplyStart::thoughts) return thinking;
  return choice({unthinking, sequence({markup(tags.before + tags.opening()), thinking})});
}

Rule harmony_reply(const ReplySpec& spec, const ReplyDemands& demands) {
  const Rule calls = CallRules(spec, demands).calls();
  const Rule text = free_text({std::string(harmony::kMessageEnd), std::string(harmony::kStart)});
  const Rule answer = demands.answer.value_or(text);
  if (spec.start == ReplyStart::continued) return demands.must_call ? sequence({markup(kNextMessage), calls}) : answer;
  const auto message = [&](std::string_view header) {
    return maybe(sequence({markup(header), text, markup(kNextMessage)}));
  };
  if (demands.must_call) return sequence({message(kAnalysis), calls});
  return sequence(
      {message(kAnalysis), choice({sequence({markup(kFinal), answer}), sequence({message(kPreamble), calls})})});
}

}  // namespace

grammar::Rule reply_rule(const ReplySpec& spec, const ReplyDemands& demands) {
  return spec.format.calls.is_harmony() ? harmony_reply(spec, demands) : tagged_reply(spec, demands);
}

std::string parameters_field(const Toolbox::Tool& tool) {
  return fmt::format("tools[{}].function.parameters", tool.index);
}

std::optional<ThinkingBudget> thinking_budget(const ReplySpec& spec, int tokens) {
  if (spec.start == ReplyStart::answer || spec.start == ReplyStart::continued) return std::nullopt;
  if (spec.format.calls.is_harmony()) {
    return ThinkingBudget{tokens, std::string(kAnalysis), std::string(harmony::kMessageEnd),
                          std::string(kNextMessage) + std::string(spec.tools ? "" : kFinal)};
  }
  if (!spec.format.think) return std::nullopt;
  const ThinkTags& tags = *spec.format.think;
  ThinkingBudget budget{tokens, spec.start == ReplyStart::thoughts ? "" : tags.opening(), tags.close,
                        tags.padding + tags.close + tags.after};
  if (spec.tools && spec.format.calls.ends_thoughts) budget.other_endings = CallRules(spec, {}).triggers();
  return budget;
}

}  // namespace quire
