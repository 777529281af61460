#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/bpe/pattern.h"

namespace quire::bpe {

/// A stretch of valid UTF-8 on its way from the caller's text to the model.
struct Piece {
  std::string_view text;
  bool starts_text = false;  ///< Whether it starts where the caller's text does.

  Piece slice(ByteRange range) const {
    return {text.substr(range.begin, range.end - range.begin), starts_text && range.begin == 0};
  }
};

/// Cuts text into words, which no token spans. Each step works on every piece that the step before it gives.
struct PreTokenizer {
  struct Split {
    /// What becomes of a match.
    enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

    Pattern pattern;
    Behavior behavior = Behavior::isolated;
    bool invert = false;  ///< Takes what lies between the matches for the matches.
  };

  /// Writes `marker` for each space, and puts one before a piece that has none.
  struct MarkSpaces {
    enum class Prepend { never, first, always };

    std::string marker;
    Prepend prepend = Prepend::always;
  };

  /// Writes a piece in the byte alphabet.
  struct SpellBytes {};

  std::vector<std::variant<Split, MarkSpaces, SpellBytes>> steps;

  /// No word is empty, and none outlives its visit.
  void for_each_word(Piece piece, const std::function<void(std::string_view)>& visit) const;
};

}  // namespace quire::bpe
