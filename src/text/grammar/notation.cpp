#include "text/grammar/notation.h"

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

constexpr int kMostIndentation = 24;

}  // namespace

Notation::Notation(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
                   NetworkBuilder& network, Speller& speller, Allowance& allowance)
    : schema_(schema),
      network_(network),
      speller_(speller),
      allowance_(allowance),
      quote_(routines ? routines->quote : std::nullopt),
      tracks_items_(schema.text.find("\"uniqueItems\"") != std::string::npos) {
  const bool is_fixed = schema.options.canonical || quote_;
  const NodeId space = quote_ ? kReturn : network_.text(" ", kReturn);
  gap_ = is_fixed ? kReturn : gap_routine();
  after_comma_ = is_fixed ? space : gap_;
  comma_ = network_.text(",", after_comma_);
  colon_ = network_.text(":", is_fixed ? space : network_.either(space, kReturn));
  array_opening_ = network_.text("[", gap_);
  object_opening_ = network_.text("{", gap_);
}

/// Nothing, a space, or a new line and its indentation.
NodeId Notation::gap_routine() {
  const NodeId indented = network_.node();
  network_.skip(indented, kReturn);
  network_.skip(indented, network_.count(kMostIndentation,
                                         network_.either(network_.text(" ", indented), network_.text("\t", indented))));
  return network_.either(kReturn, network_.either(network_.text(" ", kReturn), network_.text("\n", indented)));
}

Notation::Strings Notation::only(std::string_view text) {
  return {Automaton::one_of({code_points(text)}, allowance_)};
}

NodeId Notation::key(std::string_view name) {
  const auto known = keys_.find(name);
  if (known != keys_.end()) return known->second;
  return keys_.emplace(name, quote_ ? network_.text(name, colon_) : string(only(name), colon_)).first->second;
}

NodeId Notation::key(const Strings& names) {
  if (!quote_) return string(names, colon_);
  const Automaton bare =
      Automaton::avoiding({U":", U",", U"{", U"}", U"\"", U"<", U" ", U"\t", U"\r", U"\n"}, CharSet::all(), allowance_)
          .intersect(Automaton::any_text(1, allowance_), allowance_);
  return speller_.spell(names.texts.intersect(bare, allowance_), Spelling::utf8, names.most, colon_);
}

LiteralStyle Notation::style(bool is_argument) const {
  if (!schema_.arguments) return {};
  return is_argument ? schema_.arguments->outer : schema_.arguments->inner;
}

NodeId Notation::constant(const Json& value, NodeId next, bool is_argument) {
  if (value.is_string()) return string(only(value.get_ref<const std::string&>()), next, is_argument);
  if (value.is_null() || value.is_boolean()) return network_.text(style(is_argument).word_for(value), next);
  if (!value.is_structured() || value.empty()) return network_.text(value.dump(), next);
  next = network_.call(gap_, network_.text(value.is_array() ? "]" : "}", next));
  for (auto member = value.end(); member != value.begin();) {
    next = constant(*--member, next);
    if (value.is_object()) next = network_.call(key(member.key()), next);
    if (member != value.begin()) next = network_.call(comma_, next);
  }
  return network_.call(value.is_array() ? array_opening_ : object_opening_, next);
}

NodeId Notation::string(const Strings& strings, NodeId next, bool is_argument) {
  if (quote_) return network_.call(*quote_, raw_string(strings, network_.call(*quote_, next)));
  if (is_argument && !schema_.arguments->raw_string_ends.empty()) return raw_string(strings, next);
  const auto quoted = [&](std::string_view quote, Spelling spelling) {
    return network_.text(quote, speller_.spell(strings.texts, spelling, strings.most, network_.text(quote, next)));
  };
  const NodeId json = quoted("\"", schema_.options.canonical ? Spelling::canonical_json : Spelling::json);
  const bool has_choice = style(is_argument).single_quotes && (is_argument || !tracks_items_);
  return has_choice ? network_.either(json, quoted("'", Spelling::single_quoted)) : json;
}

NodeId Notation::raw_string(const Strings& strings, NodeId next) {
  std::vector<std::u32string> ends;
  for (const std::string& end : schema_.arguments->raw_string_ends) ends.push_back(code_points(end));
  const Automaton texts = strings.texts.intersect(Automaton::avoiding(ends, CharSet::all(), allowance_), allowance_);
  return speller_.spell(texts, Spelling::utf8, strings.most, next);
}

}  // namespace quire::grammar
