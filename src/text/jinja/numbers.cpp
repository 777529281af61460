#include "text/jinja/numbers.h"

#include <charconv>
#include <cmath>
#include <string>

namespace quire::jinja {
namespace {

constexpr int kMaxBase = 36;

int digit_value(char digit) {
  if (digit >= '0' && digit <= '9') return digit - '0';
  const int letter = digit | 0x20;
  return letter >= 'a' && letter <= 'z' ? letter - 'a' + 10 : kMaxBase;
}

struct Numeral {
  bool negative = false;
  std::string digits;
};

/// Takes off the white space, the sign and the underscores between digits.
Numeral read_numeral(std::string_view text) {
  text.remove_prefix(skip_space(text));
  text = text.substr(0, size_without_trailing_space(text));
  Numeral numeral{.negative = text.starts_with('-')};
  if (numeral.negative || text.starts_with('+')) text.remove_prefix(1);
  const auto is_digit = [&](std::size_t at) { return at < text.size() && digit_value(text[at]) < kMaxBase; };
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '_' || at == 0 || !is_digit(at - 1) || !is_digit(at + 1)) numeral.digits += text[at];
  }
  return numeral;
}

int base_of_prefix(std::string_view digits) {
  if (digits.size() < 2 || digits[0] != '0') return 0;
  const int letter = digits[1] | 0x20;
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const Numeral numeral = read_numeral(text);
  std::string_view digits = numeral.digits;
  if (const int prefixed = base_of_prefix(digits); prefixed != 0 && (base == 0 || base == prefixed)) {
    base = prefixed;
    digits.remove_prefix(2);
  }
  if (base == 0) base = 10;
  if (digits.empty() || base < 2 || base > kMaxBase) return std::nullopt;
  Integer value = 0;
  for (const char digit : digits) {
    if (digit_value(digit) >= base || __builtin_mul_overflow(value, base, &value) ||
        __builtin_add_overflow(value, digit_value(digit), &value)) {
      return std::nullopt;
    }
  }
  return numeral.negative ? -value : value;
}

std::optional<double> parse_real(std::string_view text) {
  const auto [negative, digits] = read_numeral(text);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [last, error] = std::from_chars(digits.data(), end, value);
  if (error == std::errc::invalid_argument || last != end || digits.starts_with('-')) return std::nullopt;
  if (error == std::errc::result_out_of_range) value = digits.find('-') == std::string::npos ? HUGE_VAL : 0;
  return negative ? -value : value;
}

Integer truncate(double number) {
  if (!(std::abs(number) < 0x1p127)) stop("{} cannot be an integer", number);
  return static_cast<Integer>(number);
}

Value index_or_name(const Text& part) {
  if (part.view().find_first_not_of("0123456789") != std::string_view::npos) return part;
  const auto index = parse_integer(part.view(), 10);
  return index ? Value(*index) : Value(part);
}

}  // namespace quire::jinja
