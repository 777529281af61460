#include "text/grammar/number_texts.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "text/grammar/pattern.h"

namespace quire::grammar {
namespace {

/// A bound, in decimal.
struct SpeltBound {
  bool negative = false;
  std::string whole;
  std::string fraction;  ///< Without zeros at its end.
};

template <typename Number, typename... Precision>
SpeltBound spell_bound(Number value, Precision... precision) {
  std::array<char, 400> buffer{};
  char* const end =
      std::to_chars(buffer.begin(), buffer.end(), std::abs(value), std::chars_format::fixed, precision...).ptr;
  char* const point = std::find(buffer.begin(), end, '.');
  return {value < 0, {buffer.begin(), point}, {point == end ? end : point + 1, end}};
}

/// The nearest integer or double to `bound` on its `side`, which is 1 for above and -1 for below. Rounding keeps order,
/// so a text that does not pass the double's shortest spelling is not read as a number that passes the double.
std::optional<SpeltBound> inner_bound(long double bound, int side, bool is_integer) {
  if (is_integer) return spell_bound(side > 0 ? std::ceil(bound) : std::floor(bound), 0);
  constexpr long double kLargest = std::numeric_limits<double>::max();
  auto inner = static_cast<double>(std::clamp(bound, -kLargest, kLargest));
  if (side > 0 ? inner < bound : inner > bound) inner = std::nextafter(inner, side * HUGE_VAL);
  return std::isfinite(inner) ? std::optional(spell_bound(inner)) : std::nullopt;
}

/// How far a number has been compared with a bound.
struct Comparison {
  bool negative = false;
  bool in_fraction = false;
  std::size_t digits = 0;  ///< Of the whole part or the fraction, as far as they matter.
  int order = 0;           ///< Of the magnitudes, by the digits so far.

  /// The order of the magnitudes, if the number ended here.
  int final_order(const SpeltBound& bound) const {
    if (in_fraction) return order == 0 && digits < bound.fraction.size() ? -1 : order;
    return at_point(bound).final_order(bound);
  }

  Comparison at_point(const SpeltBound& bound) const {
    return {negative, true, 0, digits == bound.whole.size() ? order : digits < bound.whole.size() ? -1 : 1};
  }

  Comparison with(char digit, const SpeltBound& bound) const {
    const std::string& part = in_fraction ? bound.fraction : bound.whole;
    if (in_fraction && order != 0) return {negative, true, 0, order};
    if (!in_fraction && digits >= part.size()) return {negative, false, part.size() + 1, 1};
    const char other = digits < part.size() ? part[digits] : '0';
    return {negative, in_fraction, std::min(digits + 1, part.size()),
            order != 0 ? order : (digit > other) - (digit < other)};
  }

  auto operator<=>(const Comparison&) const = default;
};

/// Among numbers without an exponent, it accepts `bound` and those on its `side`.
Automaton numbers_beside(const SpeltBound& bound, int side, Allowance& allowance) {
  return Automaton::explore(Comparison{}, allowance, [&](const Comparison& state, const auto& arc) {
    if (state == Comparison{}) arc('-', '-', Comparison{.negative = true});
    if (!state.in_fraction) arc('.', '.', state.at_point(bound));
    for (char digit = '0'; digit <= '9'; ++digit) arc(digit, digit, state.with(digit, bound));
    const int sign = state.negative ? -1 : 1;
    return side * sign * (state.negative == bound.negative ? state.final_order(bound) : 1) >= 0;
  });
}

}  // namespace

Automaton numbers_of_size(NumberRange range, NumberDigits digits, Allowance& allowance) {
  if (range.low > range.high) return {};
  std::string pattern = fmt::format(R"(^(0|-?[1-9]\d{{0,{}}})$)", digits.whole - 1);
  if (!digits.is_integer()) {
    pattern =
        fmt::format(R"(^-?(0|[1-9]\d{{0,{}}})(\.(?=\d)(\d{{0,{}}}|\d{{{}}}0{{0,{}}}))?{}$)", digits.whole - 1,
                    digits.fraction, digits.fraction, digits.zeros, digits.exponent ? R"(([eE][+-]?\d\d?)?)" : "");
  }
  Automaton numbers = compile_pattern(pattern, Matching::surely, allowance);
  for (const auto& [bound, side] : {std::pair(range.low, 1), std::pair(range.high, -1)}) {
    if (!std::isfinite(bound)) continue;
    const std::optional<SpeltBound> inner = inner_bound(bound, side, digits.is_integer());
    if (!inner) return {};
    numbers = numbers.intersect(numbers_beside(*inner, side, allowance), allowance);
  }
  return numbers;
}

Automaton numbers_within(NumberRange range, bool only_integers, Allowance& allowance) {
  const bool exponent = !std::isfinite(range.low) && !std::isfinite(range.high);
  Automaton usual = numbers_of_size(range, {19, only_integers ? 0 : 20, 0, exponent}, allowance);
  return usual.empty() ? numbers_of_size(range, {309, only_integers ? 0 : 345}, allowance) : std::move(usual);
}

}  // namespace quire::grammar
