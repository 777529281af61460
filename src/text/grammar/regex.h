#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/grammar/allowance.h"

struct pcre2_real_code_8;

namespace quire::grammar {

/// A regular expression of ECMA-262, for whole texts. It has what a pattern's automaton cannot: back references,
/// look-behind and word boundaries. Immutable. Each function may throw Exhausted.
class Regex {
 public:
  /// Nothing if the pattern is malformed or too large.
  static std::optional<Regex> compile(std::string_view pattern, Allowance& allowance);

  /// Whether valid UTF-8 has a match anywhere.
  bool is_found_in(std::string_view text, Allowance& allowance) const;

 private:
  std::shared_ptr<const pcre2_real_code_8> code_;
  std::size_t longest_scan_ = 0;  ///< The most characters that one item may read, and then fail.
};

}  // namespace quire::grammar
