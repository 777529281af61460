#include "text/reply/markup.h"

#include <algorithm>
#include <array>
#include <vector>

namespace quire::reply {
namespace {

constexpr std::array kSlots{kNameSlot, kIdSlot, kIndexSlot, kKeySlot, kTypeSlot};
constexpr std::string_view kSpaces = " \n\t\r";

bool is_word_byte(char byte) {
  const bool is_ascii = static_cast<unsigned char>(byte) < 0x80;
  const bool is_letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
  return is_letter || (byte >= '0' && byte <= '9') || byte == '_' || (!is_ascii && byte != kControl);
}

std::size_t unit_size(std::string_view markup) {
  const char first = markup.front();
  if (is_space(first)) return leading_space(markup).size();
  if (first == kControl && markup.size() > 1) return 1 + unit_size(markup.substr(1));
  for (const std::string_view slot : kSlots) {
    if (markup.starts_with(slot)) return slot.size();
  }
  if (first == '<') {
    const std::size_t end = std::min(markup.find_first_of(" \n\t\r<>$", 1), markup.size());
    return markup.substr(end).starts_with('>') ? end + 1 : end;
  }
  if (first == '[') {
    const std::size_t end = std::min(markup.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/ ", 1), markup.size());
    return end > 2 && markup.substr(end).starts_with(']') ? end + 1 : 1;
  }
  return std::max<std::size_t>(std::ranges::find_if_not(markup, is_word_byte) - markup.begin(), 1);
}

std::vector<std::string_view> units_of(std::string_view markup) {
  std::vector<std::string_view> units;
  while (!markup.empty()) units.push_back(take_unit(markup));
  return units;
}

}  // namespace

std::string_view leading_space(std::string_view text) {
  return text.substr(0, text.find_first_not_of(kSpaces));
}

std::string_view trailing_space(std::string_view text) {
  return text.substr(text.find_last_not_of(kSpaces) + 1);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(leading_space(text).size());
  text.remove_suffix(trailing_space(text).size());
  return text;
}

std::string_view take_unit(std::string_view& markup) {
  const std::string_view unit = markup.substr(0, unit_size(markup));
  markup.remove_prefix(unit.size());
  return unit;
}

std::string_view first_unit(std::string_view markup) {
  markup = trimmed(markup);
  return markup.empty() ? markup : take_unit(markup);
}

std::string_view last_unit(std::string_view markup) {
  markup = trimmed(markup);
  return markup.empty() ? markup : units_of(markup).back();
}

bool is_slot(std::string_view unit) {
  return std::ranges::find(kSlots, unit) != kSlots.end();
}

bool is_tag(std::string_view unit) {
  if (unit.starts_with(kControl)) unit.remove_prefix(1);
  if (unit.size() < 3 || unit_size(unit) != unit.size()) return false;
  return (unit.front() == '<' && unit.back() == '>') || unit.front() == '[';
}

bool has_tag(std::string_view markup) {
  return std::ranges::any_of(units_of(markup), is_tag);
}

std::string_view shared_start(std::string_view markup, std::string_view other) {
  std::size_t size = 0;
  for (std::string_view rest = markup; !rest.empty() && !other.empty();) {
    if (take_unit(rest) != take_unit(other)) break;
    size = markup.size() - rest.size();
  }
  return markup.substr(0, size);
}

std::string_view shared_end(std::string_view markup, std::string_view other) {
  std::vector<std::string_view> units = units_of(markup);
  std::vector<std::string_view> others = units_of(other);
  std::size_t size = 0;
  for (; !units.empty() && !others.empty() && units.back() == others.back(); units.pop_back(), others.pop_back()) {
    size += units.back().size();
  }
  return markup.substr(markup.size() - size);
}

std::string_view before_slots(std::string_view markup) {
  for (const std::string_view slot : kSlots) markup = markup.substr(0, markup.find(slot));
  return markup;
}

std::string replaced(std::string_view text, std::string_view part, std::string_view replacement) {
  std::string result;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

std::string with_controls(std::string_view text, const std::set<std::string>& special) {
  std::string result;
  while (!text.empty()) {
    std::size_t longest = 0;
    for (const std::string& spelling : special) {
      if (text.starts_with(spelling)) longest = std::max(longest, spelling.size());
    }
    if (longest > 0) result += kControl;
    const std::string_view piece = text.substr(0, std::max<std::size_t>(longest, 1));
    result += piece;
    text.remove_prefix(piece.size());
  }
  return result;
}

}  // namespace quire::reply
