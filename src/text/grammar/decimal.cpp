#include "text/grammar/decimal.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <nlohmann/json.hpp>

namespace quire::grammar {

Decimal Decimal::parse(std::string_view text) {
  constexpr int kLargestExponent = 100'000'000;
  const std::size_t end = std::min(text.find_first_of("eE"), text.size());
  int exponent = 0;
  for (const char digit : text.substr(end)) {
    if (digit >= '0' && digit <= '9') exponent = std::min(exponent * 10 + digit - '0', kLargestExponent);
  }
  Decimal number{text.starts_with('-'), {}, text.find('-', end) == std::string_view::npos ? exponent : -exponent};
  bool in_fraction = false;
  for (const char character : text.substr(number.negative, end - number.negative)) {
    if (character == '.') {
      in_fraction = true;
      continue;
    }
    if (character != '0' || !number.digits.empty()) number.digits += character;
    number.exponent -= in_fraction;
  }
  for (; number.digits.ends_with('0'); ++number.exponent) number.digits.pop_back();
  return number.digits.empty() ? Decimal() : number;
}

Decimal Decimal::of(const Json& number) {
  std::array<char, 32> text{};
  const auto spell = [&](auto value, auto... format) {
    return parse({text.begin(), std::to_chars(text.begin(), text.end(), value, format...).ptr});
  };
  if (number.is_number_float()) return spell(number.get<double>(), std::chars_format::scientific);
  return number.is_number_unsigned() ? spell(number.get<std::uint64_t>()) : spell(number.get<std::int64_t>());
}

std::uint64_t Decimal::significand() const {
  std::uint64_t value = 0;
  for (const char digit : digits) value = value * 10 + (digit - '0');
  return value;
}

bool Decimal::is_multiple_of(const Decimal& divisor) const {
  if (digits.empty()) return true;
  if (exponent < divisor.exponent) return false;
  const std::uint64_t modulus = divisor.significand();
  __uint128_t remainder = 0;
  for (const char digit : digits) remainder = (remainder * 10 + (digit - '0')) % modulus;
  // The modulus has fewer than 64 factors of 2 or 5, so further zeros change nothing.
  for (int zeros = std::min(exponent - divisor.exponent, 64); zeros > 0; --zeros) remainder = remainder * 10 % modulus;
  return remainder == 0;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  const auto sign = [](const Decimal& number) { return number.digits.empty() ? 0 : number.negative ? -1 : 1; };
  if (sign(*this) != sign(other)) return sign(*this) <=> sign(other);
  std::strong_ordering magnitudes = std::ssize(digits) + exponent <=> std::ssize(other.digits) + other.exponent;
  if (std::is_eq(magnitudes)) magnitudes = digits <=> other.digits;
  return negative ? 0 <=> magnitudes : magnitudes;
}

}  // namespace quire::grammar
