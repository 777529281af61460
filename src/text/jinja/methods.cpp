// Python's methods of strings, lists and dicts, and those that change a list, which give a new one.

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

const Text& self(const Call& call) {
  return call.subject().as_text();
}

template <Casing Style>
Value with_case(Call& call) {
  return change_case(self(call), Style, call.budget());
}

template <Side End>
Value stripped(Call& call) {
  const auto [characters] = call.bind({{"chars", None{}}});
  return strip(self(call), characters, End, call.budget());
}

template <Side From>
Value split_up(Call& call) {
  const auto [separator, max_splits] = call.bind({{"sep", None{}}, {"maxsplit", -1}});
  return split(self(call), separator, max_splits.as_index(), From, call.budget());
}

Value lines(Call& call) {
  const auto [keep_ends] = call.bind({{"keepends", false}});
  return split_lines(self(call), keep_ends.truthy(), call.budget());
}

template <Side From>
Value partition(Call& call) {
  const auto [separator] = call.bind({{"sep"}});
  if (separator.as_text().empty()) stop("the separator is empty");
  const Text& text = self(call);
  std::size_t begin = find_text(text.view(), separator.as_text().view(), From, call.budget());
  const std::size_t size = begin == kNotFound ? 0 : separator.as_text().size();
  if (begin == kNotFound) begin = From == Side::left ? text.size() : 0;
  const Value parts[] = {text.slice(0, begin), text.slice(begin, begin + size), text.slice(begin + size)};
  return List(call.budget(), List::Kind::tuple, parts);
}

/// The arguments of a method that searches between optional bounds.
struct Search {
  explicit Search(Call& call) {
    const auto [sought, start, end] = call.bind({{"sub"}, {"start", None{}}, {"end", None{}}});
    pattern = sought;
    offset = start.is<None>() ? 0 : offset_of(self(call), start.as_index(), call.budget());
    window = get_slice(call.subject(), {start, end}, call.budget()).as_text();
  }

  Value pattern;
  std::size_t offset;  ///< Of the window, in bytes.
  Text window;
};

bool has_affix(const Text& text, const Text& affix, Side end, Budget& budget) {
  budget.scan(affix.size());
  return end == Side::left ? text.view().starts_with(affix.view()) : text.view().ends_with(affix.view());
}

template <Side End>
Value has_any_affix(Call& call) {
  const Search search(call);
  const auto matches = [&](const Value& affix) {
    return has_affix(search.window, affix.as_text(), End, call.budget());
  };
  const List* choices = search.pattern.list();
  return choices ? std::ranges::any_of(choices->items(), matches) : matches(search.pattern);
}

template <Side End>
Value without_affix(Call& call) {
  const auto [affix] = call.bind({{"affix"}});
  const Text& text = self(call);
  const std::size_t size = has_affix(text, affix.as_text(), End, call.budget()) ? affix.as_text().size() : 0;
  return End == Side::left ? text.slice(size) : text.slice(0, text.size() - size);
}

template <Side From, bool MustExist>
Value position(Call& call) {
  const Search search(call);
  const std::size_t at = find_text(search.window.view(), search.pattern.as_text().view(), From, call.budget());
  if (at != kNotFound) return count_characters(self(call).slice(0, search.offset + at), call.budget());
  if (MustExist) stop("the string does not hold what 'index' seeks");
  return -1;
}

Value count_matches(Call& call) {
  const Search search(call);
  const std::string_view pattern = search.pattern.as_text().view();
  if (pattern.empty()) return count_characters(search.window, call.budget()) + 1;
  std::string_view rest = search.window.view();
  for (std::size_t count = 0;; ++count) {
    const std::size_t at = find_text(rest, pattern, Side::left, call.budget());
    if (at == kNotFound) return count;
    rest.remove_prefix(at + pattern.size());
  }
}

Value replaced(Call& call) {
  const auto [pattern, replacement, count] = call.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self(call), pattern.as_text(), replacement.as_text(), count.as_index(), call.budget());
}

Value joined(Call& call) {
  const auto [iterable] = call.bind({{"iterable"}});
  const Items items(iterable, call.budget());
  call.budget().step(items.size());
  TextBuilder out(call.budget());
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (at > 0) out.append(self(call));
    out.append(items[at].as_text());
  }
  return std::move(out).finish();
}

template <Side Filled>
Value padded(Call& call) {
  const auto [width, fill] = call.bind({{"width"}, {"fillchar", Text::constant(" ")}});
  return pad(self(call), width.as_index(), fill.as_text(), Filled, call.budget());
}

Value zero_filled(Call& call) {
  const auto [width] = call.bind({{"width"}});
  const Text& text = self(call);
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const Text digits = pad(text.slice(sign), width.as_index() - sign, Text::constant("0"), Side::left, call.budget());
  return Text::concatenate(text.slice(0, sign), digits, call.budget());
}

template <bool (*Holds)(char32_t), bool IfEmpty = false>
Value consists_of(Call& call) {
  const std::string_view text = self(call).view();
  for (std::size_t at = 0; at < text.size(); at += character_at(text, at).size) {
    call.budget().step();
    if (!Holds(character_at(text, at).code_point)) return false;
  }
  return IfEmpty || !text.empty();
}

bool is_ascii(char32_t character) {
  return character < 0x80;
}

constexpr Builtin kTextMethods[] = {
    {"capitalize", with_case<Casing::capitalized>},
    {"center", padded<Side::both>},
    {"count", count_matches},
    {"endswith", has_any_affix<Side::right>},
    {"find", position<Side::left, false>},
    {"format", [](Call& call) -> Value { return format_braces(self(call), call.arguments(), call.budget()); }},
    {"index", position<Side::left, true>},
    {"isalnum", consists_of<is_alphanumeric>},
    {"isalpha", consists_of<is_letter>},
    {"isascii", consists_of<is_ascii, true>},
    {"isdecimal", consists_of<is_decimal>},
    {"isdigit", consists_of<is_decimal>},
    {"islower", [](Call& call) -> Value { return is_in_case(self(call), is_lower, call.budget()); }},
    {"isnumeric", consists_of<is_numeric>},
    {"isprintable", consists_of<is_printable, true>},
    {"isspace", consists_of<is_space>},
    {"isupper", [](Call& call) -> Value { return is_in_case(self(call), is_upper, call.budget()); }},
    {"join", joined},
    {"ljust", padded<Side::right>},
    {"lower", with_case<Casing::lower>},
    {"lstrip", stripped<Side::left>},
    {"partition", partition<Side::left>},
    {"removeprefix", without_affix<Side::left>},
    {"removesuffix", without_affix<Side::right>},
    {"replace", replaced},
    {"rfind", position<Side::right, false>},
    {"rindex", position<Side::right, true>},
    {"rjust", padded<Side::left>},
    {"rpartition", partition<Side::right>},
    {"rsplit", split_up<Side::right>},
    {"rstrip", stripped<Side::right>},
    {"split", split_up<Side::left>},
    {"splitlines", lines},
    {"startswith", has_any_affix<Side::left>},
    {"strip", stripped<Side::both>},
    {"swapcase", with_case<Casing::swapped>},
    {"title", with_case<Casing::title>},
    {"upper", with_case<Casing::upper>},
    {"zfill", zero_filled},
};

Value copy(Call& call) {
  return call.subject();
}

Value count_items(Call& call) {
  const auto [sought] = call.bind({{"value"}});
  return std::ranges::count_if(call.subject().list()->items(),
                               [&](const Value& item) { return equal(item, sought, call.budget()); });
}

Value index_of_item(Call& call) {
  const auto [sought] = call.bind({{"value"}});
  const auto items = call.subject().list()->items();
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equal(item, sought, call.budget()); });
  if (found == items.end()) stop("the list does not hold what 'index' seeks");
  return found - items.begin();
}

constexpr Builtin kListMethods[] = {{"copy", copy}, {"count", count_items}, {"index", index_of_item}};

Value get(Call& call) {
  const auto [key, fallback] = call.bind({{"key"}, {"default", None{}}});
  const Value* value = call.subject().as_dict().find(key);
  return value ? *value : fallback;
}

template <List::Kind View>
Value view(Call& call) {
  return call.subject().as_dict().view(View);
}

constexpr Builtin kDictMethods[] = {
    {"copy", copy},
    {"get", get},
    {"items", view<List::Kind::dict_items>},
    {"keys", view<List::Kind::dict_keys>},
    {"values", view<List::Kind::dict_values>},
};

}  // namespace

const Builtin* find_method(const Value& subject, std::string_view name) {
  if (subject.dict()) return find_builtin(kDictMethods, name);
  if (subject.text()) return find_builtin(kTextMethods, name);
  if (subject.list()) return subject.list()->is_indexable() ? find_builtin(kListMethods, name) : nullptr;
  return subject.object() ? subject.object()->method(name) : nullptr;
}

ListChange append_item(const List& list, Call& call) {
  const auto [item] = call.bind({{"object"}});
  List longer(call.budget(), List::Kind::list, list.items());
  longer.push(item);
  return {std::move(longer), None{}};
}

ListChange pop_item(const List& list, Call& call) {
  const std::span<const Value> items = list.items();
  const auto [index] = call.bind({{"index", -1}});
  const std::int64_t at = index.as_index() < 0 ? index.as_index() + std::ssize(items) : index.as_index();
  if (at < 0 || at >= std::ssize(items)) stop("the list has no item for 'pop' at {}", index.as_index());
  List shorter(call.budget(), List::Kind::list, items.first(at));
  for (const Value& item : items.subspan(at + 1)) shorter.push(item);
  return {std::move(shorter), items[at]};
}

bool is_mutating_method(const Value& subject, std::string_view name) {
  static constexpr std::string_view kOfDicts[] = {"clear", "pop", "popitem", "setdefault", "update"};
  static constexpr std::string_view kOfLists[] = {"append", "clear",  "extend",  "insert",
                                                  "pop",    "remove", "reverse", "sort"};
  if (subject.dict()) return std::ranges::count(kOfDicts, name) > 0;
  return subject.list() && std::ranges::count(kOfLists, name) > 0;
}

}  // namespace quire::jinja
