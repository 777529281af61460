#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>

#include "text/grammar/decimal.h"
#include "text/grammar/network.h"
#include "text/grammar/number_texts.h"

namespace quire::grammar {

/// `modulus` over ten to the `places`.
struct Divisor {
  std::int64_t modulus = 1;
  int places = 0;

  /// The least common multiple of positive numbers, and with `only_integers` of 1. Nothing if its modulus does not fit
  /// a routine's count.
  static std::optional<Divisor> common_to(std::span<const Decimal> divisors, bool only_integers);

  auto operator<=>(const Divisor&) const = default;
};

/// Gives a node from which a multiple in the range is read, by decimal arithmetic, before returning. The routine's
/// count holds the remainder, so the nodes are as few for any divisor. Throws Exhausted.
NodeId write_multiples(NumberRange range, bool only_integers, Divisor divisor, NetworkBuilder& network,
                       Allowance& allowance);

}  // namespace quire::grammar
