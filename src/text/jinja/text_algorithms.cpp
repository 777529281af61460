#include "text/jinja/text_algorithms.h"

#include <algorithm>
#include <cstring>

namespace quire::jinja {
namespace {

/// The bytes of the character at one end of `text`, which must not be empty.
ByteRange edge_character(std::string_view text, Side side) {
  if (side == Side::left) return {0, character_at(text, 0).size};
  return {previous_character(text, text.size()), text.size()};
}

/// How many bytes at one end of `text` are characters for which `holds(bytes)`.
template <typename Predicate>
std::size_t run_size(std::string_view text, Side side, Budget& budget, Predicate holds) {
  std::string_view rest = text;
  while (!rest.empty()) {
    const auto [begin, end] = edge_character(rest, side);
    if (!holds(rest.substr(begin, end - begin))) break;
    rest = side == Side::left ? rest.substr(end) : rest.substr(0, begin);
  }
  budget.scan(text.size() - rest.size());
  return text.size() - rest.size();
}

bool is_space_character(std::string_view bytes) {
  return is_space(character_at(bytes, 0).code_point);
}

/// Removes `size` bytes from one end of `text`, and returns them.
Text cut(Text& text, Side side, std::size_t size) {
  const std::size_t at = side == Side::left ? size : text.size() - size;
  Text before = text.slice(0, at);
  Text after = text.slice(at);
  text = side == Side::left ? after : before;
  return side == Side::left ? before : after;
}

void split_at_space(List& parts, Text rest, std::int64_t max_splits, Side from, Budget& budget) {
  const auto is_word_character = [](std::string_view bytes) { return !is_space_character(bytes); };
  for (;; --max_splits) {
    cut(rest, from, run_size(rest.view(), from, budget, is_space_character));
    if (rest.empty()) return;
    parts.push(cut(rest, from, max_splits == 0 ? rest.size() : run_size(rest.view(), from, budget, is_word_character)));
  }
}

void split_at(List& parts, Text rest, std::string_view separator, std::int64_t max_splits, Side from, Budget& budget) {
  if (separator.empty()) stop("the separator is empty");
  for (; max_splits != 0; --max_splits) {
    const std::size_t at = find_text(rest.view(), separator, from, budget);
    if (at == kNotFound) break;
    parts.push(cut(rest, from, from == Side::left ? at : rest.size() - at - separator.size()));
    cut(rest, from, separator.size());
  }
  parts.push(rest);
}

LetterCase case_for(Casing casing, char32_t character, std::optional<char32_t> previous) {
  using enum LetterCase;
  switch (casing) {
    case Casing::lower:
      return lower;
    case Casing::upper:
      return upper;
    case Casing::swapped:
      return is_upper(character) ? lower : upper;
    case Casing::capitalized:
      return previous ? lower : title;
    case Casing::title:
      return previous && is_cased(*previous) ? lower : title;
    case Casing::filter_title:
      return !previous || is_space(*previous) || std::u32string_view(U"-({[<").find(*previous) != kNotFound ? upper
                                                                                                            : lower;
  }
  panic("unknown casing");
}

}  // namespace

std::size_t count_characters(const Text& text, Budget& budget) {
  if (text.known_ascii()) return text.size();
  budget.scan(text.size());
  return std::ranges::count_if(text.view(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::size_t offset_of(const Text& text, std::int64_t index, Budget& budget) {
  std::size_t count = std::abs(index);
  const auto counted = [&](std::string_view /*character*/) { return count-- > 0; };
  const std::size_t size = text.known_ascii()
                               ? std::min(count, text.size())
                               : run_size(text.view(), index < 0 ? Side::right : Side::left, budget, counted);
  return index < 0 ? text.size() - size : size;
}

std::size_t find_text(std::string_view text, std::string_view pattern, Side from, Budget& budget) {
  if (pattern.size() > text.size()) return kNotFound;
  if (pattern.empty()) return from == Side::left ? 0 : text.size();
  if (from == Side::left) {
    // Unlike std::string_view::find, memmem takes linear time on every input.
    const auto* match = static_cast<const char*>(memmem(text.data(), text.size(), pattern.data(), pattern.size()));
    budget.scan(match ? match - text.data() + pattern.size() : text.size());
    return match ? match - text.data() : kNotFound;
  }
  for (std::size_t end = text.size() - pattern.size() + 1; end > 0;) {
    const std::size_t at = text.rfind(pattern.front(), end - 1);
    budget.scan(at == kNotFound ? end : end - at + pattern.size());
    if (at == kNotFound || text.substr(at).starts_with(pattern)) return at;
    end = at;
  }
  return kNotFound;
}

Text strip(const Text& text, const Value& characters, Side side, Budget& budget) {
  const Text* set = characters.is<None>() ? nullptr : &characters.as_text();
  const auto is_stripped = [&](std::string_view bytes) {
    return set ? find_text(set->view(), bytes, Side::left, budget) != kNotFound : is_space_character(bytes);
  };
  Text rest = text;
  for (const Side end : {Side::left, Side::right}) {
    if (side == end || side == Side::both) cut(rest, end, run_size(rest.view(), end, budget, is_stripped));
  }
  return rest;
}

List split(const Text& text, const Value& separator, std::int64_t max_splits, Side from, Budget& budget) {
  List parts(budget);
  if (separator.is<None>()) {
    split_at_space(parts, text, max_splits, from, budget);
  } else {
    split_at(parts, text, separator.as_text().view(), max_splits, from, budget);
  }
  if (from == Side::left) return parts;
  List in_order(budget);
  for (std::size_t at = parts.items().size(); at-- > 0;) in_order.push(parts.items()[at]);
  return in_order;
}

List split_lines(const Text& text, bool keep_ends, Budget& budget) {
  const auto is_in_line = [](std::string_view bytes) { return !is_line_break(character_at(bytes, 0).code_point); };
  List lines(budget);
  for (Text rest = text; !rest.empty();) {
    const std::size_t size = run_size(rest.view(), Side::left, budget, is_in_line);
    const std::string_view tail = rest.view().substr(size);
    const std::size_t ending = tail.empty() ? 0 : tail.starts_with("\r\n") ? 2 : character_at(tail, 0).size;
    lines.push(cut(rest, Side::left, size + ending).slice(0, keep_ends ? size + ending : size));
  }
  return lines;
}

Text replace(const Text& text, const Text& pattern, const Text& replacement, std::int64_t max_count, Budget& budget) {
  TextBuilder out(budget);
  Text rest = text;
  for (; max_count != 0; --max_count) {
    const std::size_t at = find_text(rest.view(), pattern.view(), Side::left, budget);
    if (at == kNotFound) break;
    out.append(rest.slice(0, at));
    out.append(replacement);
    rest = rest.slice(at + pattern.size());
    if (!pattern.empty()) continue;
    // An empty pattern matches once between every two characters.
    if (rest.empty()) break;
    out.append(cut(rest, Side::left, character_at(rest.view(), 0).size));
  }
  out.append(rest);
  return std::move(out).finish();
}

Text pad(const Text& text, std::int64_t width, const Text& fill, Side side, Budget& budget) {
  if (count_characters(fill, budget) != 1) stop("the fill must be one character");
  const std::int64_t missing = width - static_cast<std::int64_t>(count_characters(text, budget));
  if (missing <= 0) return text;
  const std::int64_t before = side == Side::both   ? missing / 2 + (missing & width & 1)
                              : side == Side::left ? missing
                                                   : 0;
  TextBuilder out(budget);
  out.append_repeated(fill, before);
  out.append(text);
  out.append_repeated(fill, missing - before);
  return std::move(out).finish();
}

Text change_case(const Text& text, Casing casing, Budget& budget) {
  budget.step(text.size() / 2);
  TextBuilder out(budget);
  std::optional<char32_t> previous;
  out.append_mapped(text, [&](char32_t character, std::size_t offset, std::string& mapped) {
    append_in_case(mapped, text.view(), offset, case_for(casing, character, previous));
    previous = character;
  });
  return std::move(out).finish();
}

bool is_in_case(const Text& text, bool (*is_wanted)(char32_t), Budget& budget) {
  bool found = false;
  const std::size_t size = run_size(text.view(), Side::left, budget, [&](std::string_view bytes) {
    const char32_t character = character_at(bytes, 0).code_point;
    found = found || is_wanted(character);
    return is_wanted(character) || !is_cased(character);
  });
  return found && size == text.size();
}

Text escape_html(const Text& text, Budget& budget) {
  static constexpr std::u32string_view kSpecial = U"&<>'\"";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  if (text.is_markup()) return text;
  TextBuilder out(budget);
  out.append_mapped(text, [](char32_t character, std::size_t /*offset*/, std::string& mapped) {
    if (const std::size_t at = kSpecial.find(character); at != kNotFound) {
      mapped += kEntities[at];
    } else {
      utf8::append(mapped, character);
    }
  });
  return std::move(out).finish().with_markup(true);
}

}  // namespace quire::jinja
