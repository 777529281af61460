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

/// The most digits of a number. It is an integer if it has none after the point.
struct NumberDigits {
  int whole;
  int fraction = 0;
  int zeros = 0;  ///< After those of the fraction.
  bool exponent = false;

  bool is_integer() const { return fraction + zeros == 0; }
};

/// JSON numbers that are in the range, even once a reader has rounded them to a double. Those with an exponent need a
/// range without bounds.
Automaton numbers_of_size(NumberRange range, NumberDigits digits, Allowance& allowance);

/// The same with at most 19 digits before the point and 20 after it, unless the range has no such number.
Automaton numbers_within(NumberRange range, bool only_integers, Allowance& allowance);

}  // namespace quire::grammar
