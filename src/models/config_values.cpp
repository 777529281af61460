#include "models/config_values.h"

#include <cmath>

namespace quire {

int read_size(const Config& config, std::string_view key, int fallback, int most) {
  const int size = fallback == 0 ? config.get<int>(key) : config.get(key, fallback);
  if (size < 1 || size > most) config.reject(key, fmt::format("is {}, but must be from 1 to {}", size, most));
  return size;
}

double read_positive(const Config& config, std::string_view key, double fallback) {
  const double value = fallback == 0 ? config.get<double>(key) : config.get(key, fallback);
  if (!(value > 0) || !std::isfinite(value)) config.reject(key, fmt::format("is {}, but must be above 0", value));
  return value;
}

}  // namespace quire
