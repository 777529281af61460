#pragma once

#include <string>
#include <variant>
#include <vector>

#include "text/bpe/character_map.h"
#include "text/bpe/pattern.h"
#include "text/bpe/unicode.h"

namespace quire::bpe {

/// A text, with what later stages must know of where its parts came from.
struct TracedText {
  std::string text;
  std::vector<ByteRange> literal;  ///< Sorted. An edit that straddles an end of a range widens the range.
  bool starts_text = false;        ///< Whether it starts where the caller's text does.
};

/// Rewrites text before it is split.
struct Normalizer {
  struct Lowercase {};
  struct Strip {
    bool left = false;
    bool right = false;
  };
  struct Prepend {
    std::string content;
  };
  struct Replace {
    Pattern pattern;
    std::string content;
  };

  std::vector<std::variant<NormalForm, Lowercase, Strip, Prepend, Replace, CharacterMap>> steps;

  /// Throws Error(bad_request) if the text grows more than any real normalizer makes it.
  void apply(TracedText& text) const;
};

}  // namespace quire::bpe
