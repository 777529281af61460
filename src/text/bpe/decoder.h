#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/bpe/pattern.h"

namespace quire::bpe {

/// How tokens become text: rewrite each spelling, read it as bytes, join them all, and strip the start.
struct Decoder {
  struct Replace {
    Pattern pattern;
    std::string content;
    bool removes_in_first_token = false;
  };

  /// Removes `character` up to `left` times from the start, and up to `right` times from the end.
  struct Strip {
    std::string character;
    std::size_t left = 0;
    std::size_t right = 0;

    std::string_view apply(std::string_view text) const;
  };

  struct TokenText {
    std::string bytes;
    bool is_fallback_byte = false;
  };

  std::vector<std::variant<Replace, Strip>> rewrites;
  bool byte_fallback = false;  ///< A spelling like <0xE2> stands for that byte.
  bool byte_level = false;     ///< Spellings are in the byte alphabet.
  bool space_between = false;  ///< What a file without a decoder gets.
  Strip text_strip;            ///< Applies to the joined text, and only to its start.

  /// Throws Error if a rewrite makes a token absurdly long.
  TokenText text_of(std::string_view spelling, bool is_first_token) const;
};

}  // namespace quire::bpe
