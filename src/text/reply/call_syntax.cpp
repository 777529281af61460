#include "text/reply/call_syntax.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/hash.h"
#include "text/reply/literals.h"
#include "text/reply/markup.h"

namespace quire {
namespace {

/// The key of the member whose value would follow `json`.
std::string key_at_end(std::string_view json) {
  json = reply::trimmed(json);
  if (!json.ends_with(':')) return {};
  json = reply::trimmed(json.substr(0, json.size() - 1));
  if (!json.ends_with('"')) return {};
  json.remove_suffix(1);
  return std::string(json.substr(json.rfind('"') + 1));
}

/// The key of the member whose value is `slot`, as a string.
std::string key_of_slot(std::string_view json, std::string_view slot) {
  const std::size_t at = json.find(fmt::format("\"{}\"", slot));
  return at == std::string_view::npos ? "" : key_at_end(json.substr(0, at));
}

}  // namespace

std::string CallLayout::trigger() const {
  const std::string markup = opening + head;
  std::string trigger;
  for (std::string_view rest = reply::trimmed(markup); !rest.empty();) {
    const std::string_view unit = reply::take_unit(rest);
    if (reply::is_slot(unit) || reply::is_space(unit.front())) break;
    if (!trigger.empty() && (unit == "{" || unit == "\"")) break;
    trigger += unit;
    if (reply::is_tag(unit)) break;
  }
  return trigger;
}

bool CallLayout::is_doubtful() const {
  return !reply::has_tag(trigger());
}

std::optional<Envelope> CallLayout::envelope() const {
  const std::size_t begin = head.rfind('{');
  const std::size_t end = tail.find('}');
  if (shape != ArgumentShape::json || begin == std::string::npos || end == std::string::npos) return std::nullopt;
  Envelope found{std::string_view(head).substr(0, begin), std::string_view(tail).substr(end + 1),
                 head.substr(begin) + tail.substr(0, end)};
  found.name_key = key_of_slot(found.members, reply::kNameSlot);
  found.id_key = key_of_slot(found.members, reply::kIdSlot);
  found.arguments_key = key_at_end(head);
  if (found.name_key.empty() || found.arguments_key.empty()) return std::nullopt;
  return found;
}

std::string CallLayout::spell(std::string_view name) const {
  return envelope() ? reply::escape_json(name) : std::string(name);
}

bool CallSyntax::dictates_ids() const {
  return ids == CallIds::nine_characters || (!layouts.empty() && reply::holds(layout().head, reply::kIdSlot));
}

bool CallSyntax::takes_id(std::string_view id) const {
  const bool is_short = ids == CallIds::nine_characters;
  const auto is_allowed = [is_short](char letter) {
    return kShortIdCharacters.find(letter) != std::string_view::npos || (!is_short && (letter == '_' || letter == '-'));
  };
  const bool fits = is_short ? id.size() == kShortIdLength : !id.empty() && id.size() <= kMaxIdLength;
  return fits && std::ranges::all_of(id, is_allowed);
}

int CallSyntax::first_index(int earlier_calls) const {
  return layout().first_index + (layout().counts_whole_chat ? earlier_calls : 0);
}

std::string short_id_for(std::string_view text) {
  std::string id;
  for (const std::uint8_t byte : sha256(text)) id += kShortIdCharacters[byte % kShortIdCharacters.size()];
  return id.substr(0, kShortIdLength);
}

std::string indexed_id(std::string_view name, int index) {
  return fmt::format("functions.{}:{}", name, index);
}

}  // namespace quire
