#pragma once

#include <optional>

#include "base/json_writer.h"
#include "chat/generation.h"

// What replies say of the cache, beyond their dialects' own fields. Each writes members of an open object.

namespace quire {

inline void write_miss_members(const CacheMiss& miss, JsonWriter& json) {
  json.member("reason", miss.reason_name());
  json.member("param", miss.param.empty() ? std::nullopt : std::optional(miss.param));
  json.member("offset", miss.offset).member("missed_tokens", miss.missed_tokens);
}

inline void write_cache_miss(const std::optional<CacheMiss>& miss, JsonWriter& json) {
  json.key("cache_miss");
  miss ? json.object([&] { write_miss_members(*miss, json); }) : json.value(nullptr);
}

inline void write_unseen_tokens(const Usage& usage, JsonWriter& json) {
  if (usage.unseen_tokens) json.member("unseen_tokens", *usage.unseen_tokens);
}

}  // namespace quire
