#pragma once

#include "text/jinja/runtime.h"
#include "text/jinja/syntax.h"

namespace quire::jinja {

/// Throws Error(bad_request), whose message starts with the line. `variables` hide the globals of the same names.
Text render(const Program& program, const Dict& variables, Runtime& runtime);

}  // namespace quire::jinja
