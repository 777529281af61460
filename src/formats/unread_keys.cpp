#include "formats/unread_keys.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>
#include <fnmatch.h>

#include "base/log.h"

namespace quire {
namespace {

bool is_harmless(const UnreadKeys::Key& key, std::initializer_list<std::span<const HarmlessKey>> tables) {
  const std::string last_part = key.name.substr(key.name.rfind('.') + 1);
  for (const std::span<const HarmlessKey> table : tables) {
    for (const auto& [pattern, values] : table) {
      if (fnmatch(pattern, key.name.c_str(), 0) != 0 && fnmatch(pattern, last_part.c_str(), 0) != 0) continue;
      return values.front().empty() || std::ranges::count(values, key.value) > 0;
    }
  }
  constexpr auto kOff = std::to_array<std::string_view>({"false", "0", "", "[]", "{}"});
  return std::ranges::count(kOff, key.value) > 0;
}

}  // namespace

UnreadKeys UnreadKeys::without(std::initializer_list<std::span<const HarmlessKey>> tables) const {
  UnreadKeys rest = *this;
  std::erase_if(rest.keys, [&](const Key& key) { return is_harmless(key, tables); });
  return rest;
}

void UnreadKeys::warn() const {
  if (keys.empty()) return;
  log::warning("{}: Quire does not apply '{}', so replies may differ from what the model's publisher intends", source,
               fmt::join(std::views::transform(keys, &Key::name), "', '"));
}

}  // namespace quire
