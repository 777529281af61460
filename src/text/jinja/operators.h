#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace quire::jinja {

/// Operators of one precedence stand together.
enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

std::string_view spelling(Operator operation);

Value apply(Operator operation, const Value& left, const Value& right, Budget& budget);

Value negate(const Value& number);

}  // namespace quire::jinja
