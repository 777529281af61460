#include "text/grammar/number_texts.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>

#include <fmt/core.h>

#include "text/grammar/pattern.h"

namespace quire::grammar {
namespace {

/// A bound, in decimal.
struct Decimal {
  bool negative = false;
  std::string whole;
  std::string fraction;  ///< Without zeros at its end.
};

template <typename Number, typename... Precision>
Decimal decimal_of(Number value, Precision... precision) {
  std::array<char, 400> buffer{};
  char* const end =
      std::to_chars(buffer.begin(), buffer.end(), std::abs(value), std::chars_format::fixed, precision...).ptr;
  char* const point = std::find(buffer.begin(), end, '.');
  return {value < 0, {buffer.begin(), point}, {point == end ? end : point + 1, end}};
}

/// The nearest integer or double to `bound` on its `side`, which is 1 for above and -1 for below. Rounding keeps order,
/// so a text that does not pass the double's shortest spelling is not read as a number that passes the double.
std::optional<Decimal> inner_bound(long double bound, int side, NumberForm form) {
  if (form == NumberForm::integer) return decimal_of(side > 0 ? std::ceil(bound) : std::floor(bound), 0);
  constexpr long double kLargest = std::numeric_limits<double>::max();
  auto inner = static_cast<double>(std::clamp(bound, -kLargest, kLargest));
  if (side > 0 ? inner < bound : inner > bound) inner = std::nextafter(inner, side * HUGE_VAL);
  return std::isfinite(inner) ? std::optional(decimal_of(inner)) : std::nullopt;
}

/// How far a number has been compared with a bound.
struct Comparison {
  bool negative = false;
  bool in_fraction = false;
  std::size_t digits = 0;  ///< Of the whole part or the fraction, as far as they matter.
  int order = 0;           ///< Of the magnitudes, by the digits so far.

  /// The order of the magnitudes, if the number ended here.
  int final_order(const Decimal& bound) const {
    if (in_fraction) return order == 0 && digits < bound.fraction.size() ? -1 : order;
    return at_point(bound).final_order(bound);
  }

  Comparison at_point(const Decimal& bound) const {
    return {negative, true, 0, digits == bound.whole.size() ? order : digits < bound.whole.size() ? -1 : 1};
  }

  Comparison with(char digit, const Decimal& bound) const {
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
Automaton numbers_beside(const Decimal& bound, int side, Allowance& allowance) {
  return Automaton::explore(Comparison{}, allowance, [&](const Comparison& state, const auto& arc) {
    if (state == Comparison{}) arc('-', '-', Comparison{.negative = true});
    if (!state.in_fraction) arc('.', '.', state.at_point(bound));
    for (char digit = '0'; digit <= '9'; ++digit) arc(digit, digit, state.with(digit, bound));
    const int sign = state.negative ? -1 : 1;
    return side * sign * (state.negative == bound.negative ? state.final_order(bound) : 1) >= 0;
  });
}

Automaton numbers_of_size(NumberRange range, NumberForm form, int whole, int fraction, Allowance& allowance) {
  const bool bounded = std::isfinite(range.low) || std::isfinite(range.high);
  std::string pattern = fmt::format(R"(^(0|-?[1-9]\d{{0,{}}})$)", whole - 1);
  if (form != NumberForm::integer) {
    pattern = fmt::format(R"(^-?(0|[1-9]\d{{0,{}}})(\.\d{{1,{}}})?{}$)", whole - 1, fraction,
                          form == NumberForm::any && !bounded ? R"(([eE][+-]?\d\d?)?)" : "");
  }
  Automaton numbers = compile_pattern(pattern, Matching::surely, allowance);
  for (const auto& [bound, side] : {std::pair(range.low, 1), std::pair(range.high, -1)}) {
    if (!std::isfinite(bound)) continue;
    const std::optional<Decimal> inner = inner_bound(bound, side, form);
    if (!inner) return {};
    numbers = numbers.intersect(numbers_beside(*inner, side, allowance), allowance);
  }
  return numbers;
}

}  // namespace

Automaton numbers_within(NumberRange range, NumberForm form, Allowance& allowance) {
  if (range.low > range.high) return {};
  if (form == NumberForm::short_decimal) return numbers_of_size(range, form, 14, 4, allowance);
  Automaton usual = numbers_of_size(range, form, 19, 20, allowance);
  return usual.empty() ? numbers_of_size(range, form, 309, 345, allowance) : std::move(usual);
}

bool is_exact_divisor(double divisor) {
  return divisor > 0 && divisor <= 1e9 && std::floor(divisor * 16) == divisor * 16;
}

Automaton multiples_among(const Automaton& numbers, double divisor, Allowance& allowance) {
  if (numbers.empty()) return {};
  int places = 0;
  for (; std::floor(divisor) != divisor; ++places) divisor *= 10;
  const auto modulus = static_cast<std::int64_t>(divisor);

  struct Division {
    int state = 0;
    std::int64_t remainder = 0;
    int places_left = 0;
    bool in_fraction = false;

    auto operator<=>(const Division&) const = default;
  };
  return Automaton::explore(Division{.places_left = places}, allowance, [&](const Division& now, const auto& arc) {
    for (const char character : std::string_view("-.0123456789")) {
      Division next = now;
      next.state = numbers.next(now.state, character);
      if (character == '.') {
        next.in_fraction = true;
      } else if (now.in_fraction && now.places_left == 0) {
        if (character != '0') continue;
      } else if (character != '-') {
        next.remainder = (now.remainder * 10 + character - '0') % modulus;
        next.places_left -= now.in_fraction;
      }
      if (next.state != Automaton::kNowhere) arc(character, character, next);
    }
    std::int64_t remainder = now.remainder;
    for (int place = 0; place < now.places_left; ++place) remainder *= 10;
    return numbers.states()[now.state].accepts && remainder % modulus == 0;
  });
}

}  // namespace quire::grammar
