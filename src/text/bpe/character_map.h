#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::bpe {

/// SentencePiece's precompiled table of replacements: a double-array trie of keys, and then the texts that they become.
class CharacterMap {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{16} << 20;

  /// Throws Error(bad_file).
  explicit CharacterMap(std::string_view table);

  /// What the shortest key that starts `text` becomes. It is valid UTF-8.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  /// Beyond the trie there are only units that match nothing.
  std::uint32_t unit(std::uint32_t index) const { return index < units_.size() ? units_[index] : ~0U; }

  std::vector<std::uint32_t> units_;
  std::string texts_;  ///< Each ends with a zero.
};

}  // namespace quire::bpe
