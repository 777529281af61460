#include "text/grammar/char_set.h"

#include <algorithm>
#include <map>

#include <utf8proc.h>

#include "base/utf8.h"

namespace quire::grammar {
namespace {

std::map<std::string_view, std::vector<CharSet::Range>> read_categories() {
  std::map<std::string_view, std::vector<CharSet::Range>> categories;
  for (char32_t low = 0, high = 0; low <= kLastCodePoint; low = ++high) {
    while (high < kLastCodePoint && utf8proc_category(high + 1) == utf8proc_category(low)) ++high;
    categories[utf8proc_category_string(low)].push_back({low, high});
  }
  return categories;
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range& range : ranges) {
    if (!ranges_.empty() && range.low <= ranges_.back().high + 1) {
      ranges_.back().high = std::max(ranges_.back().high, range.high);
    } else {
      ranges_.push_back(range);
    }
  }
}

CharSet CharSet::all() {
  return {{0, 0xD7FF}, {0xE000, kLastCodePoint}};
}

std::optional<CharSet> CharSet::category(std::string_view name) {
  static const auto categories = read_categories();
  name = short_name(name);
  std::vector<Range> ranges;
  for (const auto& [each, members] : categories) {
    if (each.starts_with(name)) ranges.insert(ranges.end(), members.begin(), members.end());
  }
  if (name.empty() || ranges.empty()) return std::nullopt;
  return CharSet(std::move(ranges));
}

std::string_view CharSet::short_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> names{{"Letter", "L"},
                                                                  {"Lowercase_Letter", "Ll"},
                                                                  {"Uppercase_Letter", "Lu"},
                                                                  {"Mark", "M"},
                                                                  {"Number", "N"},
                                                                  {"Decimal_Number", "Nd"},
                                                                  {"digit", "Nd"},
                                                                  {"Punctuation", "P"},
                                                                  {"Symbol", "S"},
                                                                  {"Separator", "Z"},
                                                                  {"Control", "Cc"}};
  const auto found = names.find(name);
  return found != names.end() ? found->second : name;
}

bool CharSet::contains(char32_t value) const {
  const auto range = std::ranges::lower_bound(ranges_, value, {}, &Range::high);
  return range != ranges_.end() && range->low <= value;
}

CharSet CharSet::slice(Range window, char32_t offset) const {
  CharSet part;
  for (auto range = std::ranges::lower_bound(ranges_, window.low, {}, &Range::high);
       range != ranges_.end() && range->low <= window.high; ++range) {
    part.ranges_.push_back({std::max(range->low, window.low) - offset, std::min(range->high, window.high) - offset});
  }
  return part;
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator-(const CharSet& other) const {
  CharSet rest;
  for (Range range : ranges_) {
    const CharSet holes = other.slice(range);
    for (const Range& hole : holes.ranges_) {
      if (hole.low > range.low) rest.ranges_.push_back({range.low, hole.low - 1});
      range.low = hole.high + 1;
    }
    if (range.low <= range.high) rest.ranges_.push_back(range);
  }
  return rest;
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    points.push_back(character.code_point);
    text.remove_prefix(character.size);
  }
  return points;
}

}  // namespace quire::grammar
