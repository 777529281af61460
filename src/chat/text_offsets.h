#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/detokenizer.h"

namespace quire {

/// Where each of a run of tokens starts in the text that they decode to, in characters.
class TextOffsets {
 public:
  /// `start` characters come before the text. `tokenizer` must outlive this.
  TextOffsets(const Tokenizer& tokenizer, DetokenizerOptions options, std::size_t start);

  std::size_t push(TokenId token);

 private:
  const Tokenizer& tokenizer_;
  Detokenizer detokenizer_;
  std::size_t settled_;        ///< Characters.
  std::size_t tentative_ = 0;  ///< Characters after those.
  std::size_t tentative_bytes_ = 0;
};

std::size_t count_characters(std::string_view text);

/// The same for a prompt and its tokens, though the tokenizer may have added to it or normalized it.
std::vector<std::size_t> prompt_offsets(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                        std::string_view text);

}  // namespace quire
