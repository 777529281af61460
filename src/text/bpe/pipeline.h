#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/added_tokens.h"
#include "text/bpe/decoder.h"
#include "text/bpe/model.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/pre_tokenizer.h"

namespace quire::bpe {

inline constexpr std::size_t kMaxTokens = 1 << 22;  ///< And as many merges.
inline constexpr std::size_t kMaxAddedTokens = 1 << 18;
inline constexpr std::size_t kMaxTokenBytes = 4096;

/// How GPT-2 cuts a text into words.
inline constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// All that a tokenizer.json says, in the order that text passes through it.
struct Pipeline {
  AddedTokens added_before_normalizing;
  Normalizer normalizer;
  AddedTokens added_after_normalizing;
  PreTokenizer pre_tokenizer;
  Model model;
  TokenFrame frame;  ///< What the post-processor puts around a text, and around two.
  std::optional<TokenFrame> pair_frame;
  Decoder decoder;

  std::map<std::string, TokenId, std::less<>> added_ids;
  std::map<TokenId, std::string> added_spellings;  ///< Normalized, for the tokens that ask for it.

  // By id, over the model's tokens and the added ones.
  StringList bytes;
  std::vector<bool> is_special;
  std::vector<bool> is_fallback_byte;
  std::vector<bool> exists;

  /// What the decoder is given for a token; nothing for an id that no token has.
  std::optional<std::string_view> spelling(TokenId token) const {
    const auto added = added_spellings.find(token);
    if (added != added_spellings.end()) return added->second;
    return model.vocabulary().spelling(token);
  }

  /// Fills in what follows from the added tokens, once the model, the normalizer and the decoder are set.
  void complete(std::map<TokenId, AddedToken> added);
};

}  // namespace quire::bpe
