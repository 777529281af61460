#include "text/bpe/vocabulary.h"

#include <functional>

#include "base/error.h"

namespace quire::bpe {

Vocabulary::Vocabulary(std::span<const Entry> entries) : ids_(entries.size()) {
  std::vector<const Entry*> by_id;
  for (const Entry& entry : entries) {
    if (entry.id >= std::ssize(by_id)) by_id.resize(entry.id + 1);
    if (by_id[entry.id] != nullptr) fail(ErrorKind::bad_file, "two tokens have the id {}", entry.id);
    by_id[entry.id] = &entry;
  }
  for (const Entry* entry : by_id) spellings_.push_back(entry != nullptr ? entry->spelling : "");
  for (const Entry& entry : entries) {
    std::int32_t& id = ids_[slot_of(entry.spelling)];
    if (id != IndexTable::kEmpty) fail(ErrorKind::bad_file, "the token '{}' is listed twice", entry.spelling);
    id = entry.id;
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const TokenId id = ids_[slot_of(spelling)];
  return id == IndexTable::kEmpty ? std::nullopt : std::optional(id);
}

std::optional<std::string_view> Vocabulary::spelling(TokenId token) const {
  if (token < 0 || token >= size() || (spellings_[token].empty() && find("") != token)) return {};
  return spellings_[token];
}

std::size_t Vocabulary::slot_of(std::string_view spelling) const {
  return ids_.find(std::hash<std::string_view>()(spelling), [&](TokenId id) { return spellings_[id] == spelling; });
}

}  // namespace quire::bpe
