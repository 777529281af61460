#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "text/bpe/merges.h"
#include "text/bpe/subwords.h"
#include "text/bpe/vocabulary.h"

namespace quire::bpe {

struct ModelOptions {
  std::optional<TokenId> unknown;  ///< Stands for a character that has no token. Without it, the character is dropped.
  bool fuse_unknown = false;       ///< One unknown token stands for a whole run.
  bool byte_fallback = false;      ///< A character that has no token is first tried as tokens like <0xE2>.
  bool ignore_merges = false;      ///< A word that is a token is that token, wherever the merges would lead.
};

/// What turns one word into tokens: BPE's merges, or else WordPiece or Unigram.
class Model {
 public:
  using Cutter = std::variant<WordPiece, Unigram>;

  Model() = default;
  Model(Vocabulary vocabulary, Merges merges, ModelOptions options);
  Model(Vocabulary vocabulary, Cutter cutter) : Model(std::move(vocabulary), Merges(), {}) {
    cutter_ = std::move(cutter);
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  friend class WordEncoder;

  Vocabulary vocabulary_;
  Merges merges_;
  std::optional<Cutter> cutter_;
  ModelOptions options_;
  std::size_t longest_token_ = 1;                         ///< In bytes.
  std::vector<std::optional<TokenId>> short_characters_;  ///< By code point, for those of one or two bytes.
  std::array<std::optional<TokenId>, 256> byte_tokens_;
};

/// Appends the tokens of one text's words to a list, which nobody may shorten meanwhile.
class WordEncoder {
 public:
  /// A token that `forbidden` marks is never formed from text. `text_bytes` sizes the memory of words seen. Appending
  /// throws TooManyTokens once the list must come to more than `most_tokens`.
  WordEncoder(const Model& model, const std::vector<bool>* forbidden, std::size_t text_bytes, std::size_t most_tokens,
              std::vector<TokenId>& tokens);

  void append(std::string_view word);
  void append_token(TokenId token);

 private:
  /// A word seen before, and where in the list its tokens are.
  struct Seen {
    std::array<char, 26> text;
    std::uint8_t text_size = 0;
    std::uint8_t token_count = 0;
    std::uint32_t first_token = 0;
  };

  std::optional<TokenId> permitted(std::optional<TokenId> token) const;
  std::optional<TokenId> token_of(std::string_view character, char32_t code_point) const;
  void append_part(std::string_view part);
  void append_characters(std::string_view part);
  bool append_bytes(std::string_view character);

  /// `at_least` is the fewest tokens that the list can end with.
  void check_count(std::size_t at_least) const;

  const Model& model_;
  const std::vector<bool>* forbidden_;
  std::size_t most_tokens_;
  std::vector<TokenId>& tokens_;
  Merger merger_;
  std::vector<Seen> seen_;  ///< By hash; a newer word takes the place of an older.
};

}  // namespace quire::bpe
