#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "formats/json.h"

namespace quire::grammar {

/// A number of JSON, exactly: `digits` times ten to the `exponent`.
struct Decimal {
  bool negative = false;
  std::string digits;  ///< With no zero at either end, so zero has none.
  int exponent = 0;

  /// `text` is a number of JSON.
  static Decimal parse(std::string_view text);

  /// A double stands for its shortest spelling, so 0.01 is one hundredth.
  static Decimal of(const Json& number);

  bool is_integer() const { return exponent >= 0; }

  /// `digits` as a number. For the result of `of`, which always fits.
  std::uint64_t significand() const;

  /// `divisor` is from `of`, and not zero.
  bool is_multiple_of(const Decimal& divisor) const;

  bool operator==(const Decimal&) const = default;
  std::strong_ordering operator<=>(const Decimal& other) const;
};

}  // namespace quire::grammar
