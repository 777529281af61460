// The filters for strings, numbers and single values.

#include <algorithm>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

Text subject_text(Call& call) {
  return to_text(call.subject(), call.budget());
}

/// A string as it is, or a number of spaces.
Text indentation(const Value& width, Budget& budget) {
  return width.text() ? *width.text() : pad({}, width.as_index(), Text::constant(" "), Side::left, budget);
}

template <Casing Style>
Value filter_case(Call& call) {
  return change_case(subject_text(call), Style, call.budget());
}

Value trim(Call& call) {
  const auto [characters] = call.bind({{"chars", None{}}});
  return strip(subject_text(call), characters, Side::both, call.budget());
}

Value replace_all(Call& call) {
  const auto [pattern, replacement, count] = call.bind({{"old"}, {"new"}, {"count", None{}}});
  Budget& budget = call.budget();
  return replace(subject_text(call), to_text(pattern, budget), to_text(replacement, budget),
                 count.is<None>() ? -1 : count.as_index(), budget);
}

Value center(Call& call) {
  const auto [width] = call.bind({{"width", 80}});
  return pad(subject_text(call), width.as_index(), Text::constant(" "), Side::both, call.budget());
}

Value indent(Call& call) {
  const auto [width, first, blank] = call.bind({{"width", 4}, {"first", false}, {"blank", false}});
  Budget& budget = call.budget();
  const Text margin = indentation(width, budget);
  const Text newline = Text::constant("\n");
  const List lines = split_lines(Text::concatenate(call.subject().as_text(), newline, budget), false, budget);
  TextBuilder out(budget);
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    if (!is_first) out.append(newline);
    if (is_first ? first.truthy() : blank.truthy() || line.truthy()) out.append(margin);
    out.append(line.as_text());
  }
  return std::move(out).finish();
}

Value shorten(Call& call) {
  const auto [size, cut_words, ending, leeway] =
      call.bind({{"length", 255}, {"killwords", false}, {"end", Text::constant("...")}, {"leeway", 5}});
  Budget& budget = call.budget();
  const std::int64_t kept = size.as_index() - static_cast<std::int64_t>(length(ending, budget));
  if (kept < 0) stop("'truncate' needs a length that holds its ending");
  if (std::cmp_less_equal(length(call.subject(), budget), size.as_index() + leeway.as_index())) return call.subject();
  Text text = call.subject().as_text();
  text = text.slice(0, offset_of(text, kept, budget));
  if (!cut_words.truthy()) text = text.slice(0, find_text(text.view(), " ", Side::right, budget));
  return Text::concatenate(text, ending.as_text(), budget);
}

Value count_words(Call& call) {
  const Text text = subject_text(call);
  call.budget().step(text.size());
  std::size_t words = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < text.size();) {
    const utf8::Character character = character_at(text.view(), at);
    const bool was_in_word =
        std::exchange(in_word, character.code_point == '_' || is_alphanumeric(character.code_point));
    if (in_word && !was_in_word) ++words;
    at += character.size;
  }
  return words;
}

Value format(Call& call) {
  const auto& [positional, keywords] = call.arguments();
  Budget& budget = call.budget();
  if (keywords.empty()) return format_percent(subject_text(call), List(budget, List::Kind::tuple, positional), budget);
  Dict named(budget);
  for (const auto& [key, value] : keywords) named.set(key, value);
  return format_percent(subject_text(call), std::move(named), budget);
}

Value escape(Call& call) {
  return escape_html(subject_text(call), call.budget());
}

/// The filter of `transformers`, not Jinja's own.
Value tojson(Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.bind({{"ensure_ascii", false}, {"indent", None{}}, {"separators", None{}}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is<None>()) style.indent = indentation(width, call.budget());
  if (separators.is<None>()) {
    style.item_separator = Text::constant(style.indent ? "," : ", ");
    style.key_separator = Text::constant(": ");
  } else {
    const Items pair(separators, call.budget());
    if (pair.size() != 2) stop("'tojson' needs two separators, not {}", pair.size());
    style.item_separator = pair[0].as_text();
    style.key_separator = pair[1].as_text();
  }
  return to_json(call.subject(), style, call.budget());
}

Value or_default(Call& call) {
  const auto [fallback, if_false] = call.bind({{"default_value", Text()}, {"boolean", false}});
  const Value& value = call.subject();
  return value.is<Undefined>() || (if_false.truthy() && !value.truthy()) ? fallback : value;
}

Value attribute(Call& call) {
  const auto [name] = call.bind({{"name"}});
  // Unlike a dot, this filter never gives a dict's item.
  const bool is_item = call.subject().dict() && !find_method(call.subject(), name.as_text().view());
  return is_item ? Undefined{name.as_text()} : get_attribute(call.subject(), name.as_text());
}

std::optional<double> subject_number(Call& call) {
  call.subject().require_defined();
  const Text* text = call.subject().text();
  if (!text) return call.subject().number();
  call.budget().step(text->size());
  return parse_real(text->view());
}

Value to_integer(Call& call) {
  const auto [fallback, base] = call.bind({{"default", 0}, {"base", 10}});
  const std::optional<double> number = subject_number(call);
  const Text* text = call.subject().text();
  const auto whole = text ? parse_integer(text->view(), static_cast<int>(base.as_index())) : call.subject().integer();
  if (whole) return *whole;
  return number && std::isfinite(*number) ? truncate(*number) : fallback;
}

Value to_real(Call& call) {
  const auto [fallback] = call.bind({{"default", 0.0}});
  const std::optional<double> number = subject_number(call);
  return number ? *number : fallback;
}

Value absolute(Call& call) {
  const Value negated = negate(call.subject());
  return std::signbit(call.subject().as_number()) ? negated : negate(negated);
}

Value round_number(Call& call) {
  const auto [precision, method] = call.bind({{"precision", 0}, {"method", Text::constant("common")}});
  const double number = call.subject().as_number();
  const std::int64_t digits = std::clamp<std::int64_t>(precision.as_index(), -300, 300);
  const double scale = std::pow(10.0, static_cast<double>(std::abs(digits)));
  const std::string_view mode = method.as_text().view();
  if (mode == "ceil" || mode == "floor") {
    const double scaled = digits < 0 ? number / scale : number * scale;
    const auto whole = static_cast<double>(truncate(mode == "ceil" ? std::ceil(scaled) : std::floor(scaled)));
    return digits < 0 ? whole * scale : whole / scale;
  }
  if (mode != "common") stop("'round' takes the method 'common', 'ceil' or 'floor'");
  const auto whole = call.subject().integer();
  if (digits < 0) {
    const double rounded = std::nearbyint(number / scale) * scale;
    return whole ? Value(truncate(rounded)) : Value(rounded);
  }
  // Printing rounds the exact value, as Python does; scaling would round twice.
  call.budget().step(digits);
  return whole ? Value(*whole) : Value(parse_real(fmt::format("{:.{}f}", number, digits)).value());
}

Value size_of(Call& call) {
  return length(call.subject(), call.budget());
}

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"attr", attribute},
    {"capitalize", filter_case<Casing::capitalized>},
    {"center", center},
    {"count", size_of},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_real},
    {"forceescape",
     [](Call& call) -> Value { return escape_html(subject_text(call).with_markup(false), call.budget()); }},
    {"format", format},
    {"indent", indent},
    {"int", to_integer},
    {"length", size_of},
    {"lower", filter_case<Casing::lower>},
    {"replace", replace_all},
    {"round", round_number},
    {"safe", [](Call& call) -> Value { return subject_text(call).with_markup(true); }},
    {"string", [](Call& call) -> Value { return subject_text(call); }},
    {"title", filter_case<Casing::filter_title>},
    {"tojson", tojson},
    {"trim", trim},
    {"truncate", shorten},
    {"upper", filter_case<Casing::upper>},
    {"wordcount", count_words},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter ? filter : find_sequence_filter(name);
}

}  // namespace quire::jinja
