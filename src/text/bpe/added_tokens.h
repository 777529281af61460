#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/bpe/pattern.h"

namespace quire::bpe {

/// A token that is found by its spelling, before the model sees the text.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   ///< Is looked for after the normalizer has run, not before.
  bool single_word = false;  ///< Does not count next to a letter, digit or underscore.
  bool strip_left = false;   ///< Swallows the white space before it.
  bool strip_right = false;
};

/// Finds a set of added tokens: the leftmost first, and there the longest.
class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// Reports, in order, the tokens in `text` and the stretches between them, none of which is empty. A special or
  /// `reserved` token that overlaps one of the sorted `literal` ranges stays text.
  void split(std::string_view text, std::span<const ByteRange> literal, std::span<const TokenId> reserved,
             const std::function<void(ByteRange)>& on_text, const std::function<void(TokenId)>& on_token) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;
  bool touches_word(std::string_view text, ByteRange match) const;

  std::vector<AddedToken> tokens_;  ///< Sorted by content, which makes them a trie.
  std::bitset<256> first_bytes_;
  std::optional<Pattern> word_character_;
};

/// What is left of sorted `ranges` without those that end at or before `offset`.
std::span<const ByteRange> ranges_after(std::span<const ByteRange> ranges, std::size_t offset);

}  // namespace quire::bpe
