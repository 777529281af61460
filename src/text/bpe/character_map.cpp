#include "text/bpe/character_map.h"

#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "base/utf8.h"

namespace quire::bpe {
namespace {

// A unit holds a value, marked by its top bit; or else a byte of a key, and the way to its children.
constexpr std::uint32_t kIsValue = 1U << 31;
constexpr std::uint32_t kEndsKey = 1U << 8;

std::uint32_t to_children(std::uint32_t unit) {
  return unit >> 10 << ((unit & 1U << 9) != 0 ? 8 : 0);
}

}  // namespace

CharacterMap::CharacterMap(std::string_view table) {
  if (table.size() > kMaxBytes) {
    fail(ErrorKind::bad_file, "the character map is larger than the limit of {}", format_size(kMaxBytes));
  }
  std::uint32_t trie_bytes = 0;
  table.remove_prefix(table.copy(reinterpret_cast<char*>(&trie_bytes), sizeof trie_bytes));
  if (trie_bytes == 0 || trie_bytes % sizeof(std::uint32_t) != 0 || trie_bytes > table.size() ||
      !utf8::is_valid(table.substr(trie_bytes))) {
    fail(ErrorKind::bad_file, "the character map is damaged");
  }
  units_.resize(trie_bytes / sizeof(std::uint32_t));
  std::memcpy(units_.data(), table.data(), trie_bytes);
  texts_ = table.substr(trie_bytes);
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  std::uint32_t children = to_children(unit(0));
  for (const unsigned char byte : text) {
    const std::uint32_t child = unit(children ^ byte);
    if (byte == 0 || (child & (kIsValue | 0xFF)) != byte) break;
    children ^= byte ^ to_children(child);
    if ((child & kEndsKey) == 0) continue;
    const std::size_t start = unit(children) & ~kIsValue;
    if (start >= texts_.size() || (texts_[start] & 0xC0) == 0x80) break;
    return texts_.c_str() + start;
  }
  return std::nullopt;
}

}  // namespace quire::bpe
