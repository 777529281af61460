#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace quire::jinja {

struct Token {
  enum class Kind {
    data,  ///< Text between tags.
    output_begin,
    output_end,
    block_begin,
    block_end,
    name,
    symbol,
    string,
    integer,
    real,
    end,
  };

  Kind kind;
  std::string text;  ///< As spelled, but a string is without its quotes and escapes.
  int line;
};

/// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`, leaving out comments. The last token is of
/// the kind `end`.
std::vector<Token> tokenize(std::string_view source);

template <typename... Args>
[[noreturn]] void syntax_error(int line, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_file, "line {}: {}", line, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace quire::jinja
