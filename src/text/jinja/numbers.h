#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace quire::jinja {

/// Python's `int(text, base)` for ASCII digits; base 0 takes the base from a prefix. Nothing if it is no integer, or
/// one too large.
std::optional<Integer> parse_integer(std::string_view text, int base);

/// Python's `float(text)` for ASCII digits.
std::optional<double> parse_real(std::string_view text);

/// Rounds towards zero. Stops the rendering if no Integer holds the result.
Integer truncate(double number);

/// A part of a path such as `calls.0.name` as a key: an integer if it spells one.
Value index_or_name(const Text& part);

}  // namespace quire::jinja
