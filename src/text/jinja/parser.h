#pragma once

#include <cstddef>
#include <string_view>

#include "text/jinja/syntax.h"

namespace quire::jinja {

inline constexpr std::size_t kMaxSourceSize = std::size_t{1} << 20;

/// Throws Error(bad_file), whose message starts with the line where there is one.
Program parse(std::string_view source);

}  // namespace quire::jinja
