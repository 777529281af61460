#pragma once

#include <string_view>

#include "text/tokenizer.h"

namespace quire::bpe {

/// A stretch of valid UTF-8 on its way from the caller's text to the model.
struct Piece {
  std::string_view text;
  bool starts_text = false;  ///< Whether it starts where the caller's text does.

  Piece slice(ByteRange range) const {
    return {text.substr(range.begin, range.end - range.begin), starts_text && range.begin == 0};
  }
};

}  // namespace quire::bpe
