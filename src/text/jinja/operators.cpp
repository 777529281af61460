#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "text/jinja/format.h"
#include "text/jinja/print.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

/// Leaves out the lowest integer, so that negation and division cannot overflow.
Integer checked(bool overflowed, const Integer& result) {
  if (overflowed || result == static_cast<Integer>(__uint128_t{1} << 127)) stop("an integer needs more than 128 bits");
  return result;
}

Integer multiply(Integer left, Integer right) {
  Integer product = 0;
  return checked(__builtin_mul_overflow(left, right, &product), product);
}

Integer power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

/// Python's remainder has the sign of the divisor.
template <typename Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Integer integer_arithmetic(Operator operation, Integer left, Integer right) {
  Integer result = 0;
  switch (operation) {
    case Operator::add:
      return checked(__builtin_add_overflow(left, right, &result), result);
    case Operator::subtract:
      return checked(__builtin_sub_overflow(left, right, &result), result);
    case Operator::multiply:
      return multiply(left, right);
    case Operator::floor_divide:
      return left / right - (floored(left % right, right) == left % right ? 0 : 1);
    case Operator::modulo:
      return floored(left % right, right);
    default:
      return power(left, right);
  }
}

double real_arithmetic(Operator operation, double left, double right) {
  switch (operation) {
    case Operator::add:
      return left + right;
    case Operator::subtract:
      return left - right;
    case Operator::multiply:
      return left * right;
    case Operator::divide:
      return left / right;
    case Operator::floor_divide:
      return std::round((left - floored(std::fmod(left, right), right)) / right);
    case Operator::modulo:
      return std::copysign(floored(std::fmod(left, right), right), right);
    default:
      return std::pow(left, right);
  }
}

Value number_arithmetic(Operator operation, const Value& left, const Value& right) {
  using enum Operator;
  const bool divides = operation == divide || operation == floor_divide || operation == modulo;
  const bool inverts = operation == power && *right.number() < 0;
  if ((divides && !right.truthy()) || (inverts && !left.truthy())) stop("division by zero");
  if (left.integer() && right.integer() && operation != divide && !inverts) {
    return integer_arithmetic(operation, *left.integer(), *right.integer());
  }
  return real_arithmetic(operation, *left.number(), *right.number());
}

bool is_list_or_tuple(const Value& value) {
  return value.list() && value.list()->kind() <= List::Kind::tuple;
}

Text add_texts(const Text& left, const Text& right, Budget& budget) {
  if (!left.is_markup() && !right.is_markup()) return Text::concatenate(left, right, budget);
  return Text::concatenate(escape_html(left, budget), escape_html(right, budget), budget).with_markup(true);
}

Value repeat(const Value& sequence, std::int64_t count, Budget& budget) {
  if (sequence.text()) {
    TextBuilder out(budget);
    out.append_repeated(*sequence.text(), std::max<std::int64_t>(count, 0));
    return std::move(out).finish();
  }
  List result(budget, sequence.list()->kind());
  for (; count > 0 && sequence.truthy(); --count) {
    for (const Value& item : sequence.list()->items()) result.push(item);
  }
  return result;
}

Value arithmetic(Operator operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == Operator::add && left.text() && right.text()) return add_texts(*left.text(), *right.text(), budget);
  if (left.number() && right.number()) return number_arithmetic(operation, left, right);
  if (operation == Operator::add && is_list_or_tuple(left) && left.type_name() == right.type_name()) {
    List sum(budget, left.list()->kind(), left.list()->items());
    for (const Value& item : right.list()->items()) sum.push(item);
    return sum;
  }
  if (operation == Operator::multiply) {
    const auto repeats = [](const Value& value) { return value.text() || is_list_or_tuple(value); };
    if (repeats(left) && right.integer()) return repeat(left, right.as_index(), budget);
    if (repeats(right) && left.integer()) return repeat(right, left.as_index(), budget);
  }
  if (operation == Operator::modulo && left.text()) return format_percent(*left.text(), right, budget);
  left.require_defined();
  right.require_defined();
  stop("'{}' cannot combine values of type {} and {}", spelling(operation), left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& item, Budget& budget) {
  if (const Text* text = container.text()) {
    return find_text(text->view(), item.as_text().view(), Side::left, budget) != kNotFound;
  }
  if (container.dict()) return container.dict()->find(item) != nullptr;
  if (container.list() && container.list()->kind() == List::Kind::generator) {
    // A generator keeps the items behind the match.
    for (auto next = container.list()->take(1); !next.empty(); next = container.list()->take(1)) {
      if (equal(next.front(), item, budget)) return true;
    }
  }
  return std::ranges::any_of(Items(container, budget), [&](const Value& other) { return equal(item, other, budget); });
}

}  // namespace

std::string_view spelling(Operator operation) {
  static constexpr std::array kSpellings{"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                         "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
  return kSpellings.at(static_cast<std::size_t>(operation));
}

Value apply(Operator operation, const Value& left, const Value& right, Budget& budget) {
  switch (operation) {
    case Operator::concatenate:
      return Text::concatenate(to_text(left, budget), to_text(right, budget), budget);
    case Operator::equal:
      return equal(left, right, budget);
    case Operator::not_equal:
      return !equal(left, right, budget);
    case Operator::less:
      return compare(left, right, budget) < 0;
    case Operator::less_equal:
      return compare(left, right, budget) <= 0;
    case Operator::greater:
      return compare(left, right, budget) > 0;
    case Operator::greater_equal:
      return compare(left, right, budget) >= 0;
    case Operator::in:
      return contains(right, left, budget);
    case Operator::not_in:
      return !contains(right, left, budget);
    default:
      return arithmetic(operation, left, right, budget);
  }
}

Value negate(const Value& number) {
  return number.integer() ? Value(-*number.integer()) : Value(-number.as_number());
}

}  // namespace quire::jinja
