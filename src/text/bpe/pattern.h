#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

struct pcre2_real_code_8;

namespace quire::bpe {

/// A string or a regex to search for. Immutable, so any thread may use it.
class Pattern {
 public:
  static Pattern string(std::string_view text);

  /// In Oniguruma's dialect. Throws Error(bad_file).
  static Pattern regex(std::string_view source);

  /// Visits the matches in valid UTF-8 from left to right. An empty match counts unless it touches the one before.
  /// Throws Error(bad_request) if the regex backtracks out of all proportion to the text.
  void for_each_match(std::string_view text, const std::function<void(ByteRange)>& visit) const;

  /// Throws Error(bad_request) if the result would be longer than `max_bytes`.
  std::string replace_all(std::string_view text, std::string_view content, std::size_t max_bytes) const;

 private:
  std::string string_;
  std::shared_ptr<const pcre2_real_code_8> regex_;
};

}  // namespace quire::bpe
