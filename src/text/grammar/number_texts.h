#pragma once

#include <limits>

#include "text/grammar/automaton.h"

namespace quire::grammar {

/// Includes both ends. A long double holds any 64-bit integer or double, and also the values just beside it, which
/// stand for an exclusive bound.
struct NumberRange {
  long double low = -std::numeric_limits<long double>::infinity();
  long double high = std::numeric_limits<long double>::infinity();

  bool contains(long double value) const { return value >= low && value <= high; }
};

enum class NumberForm {
  integer,
  any,
  short_decimal,  ///< So few digits that a double holds a multiple of 1/16 exactly.
};

/// JSON numbers that are in the range, even once a reader has rounded them to a double. They have at most 19 digits
/// before the point and 20 after it, unless the range has no such number. Only an unbounded number has an exponent.
Automaton numbers_within(NumberRange range, NumberForm form, Allowance& allowance);

/// Whether readers of JSON agree on the multiples of `divisor`. They do not for 0.01, which no double holds.
bool is_exact_divisor(double divisor);

/// Those of `numbers`, which have no exponents, that are multiples of an exact divisor.
Automaton multiples_among(const Automaton& numbers, double divisor, Allowance& allowance);

}  // namespace quire::grammar
