#pragma once

#include <string_view>

#include "formats/config.h"

namespace quire {

/// A whole number from 1 to `most`. It is required if `fallback` is 0.
int read_size(const Config& config, std::string_view key, int fallback, int most = 1 << 22);

/// A finite number above 0. It is required if `fallback` is 0.
double read_positive(const Config& config, std::string_view key, double fallback = 0);

}  // namespace quire
