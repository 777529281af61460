#pragma once

#include "text/jinja/runtime.h"

namespace quire::jinja {

/// Python's `pattern % values`.
Text format_percent(const Text& pattern, const Value& values, Budget& budget);

/// Python's `pattern.format(...)`.
Text format_braces(const Text& pattern, const Arguments& arguments, Budget& budget);

}  // namespace quire::jinja
