#include "models/config_values.h"

#include <cmath>

#include "backend/program.h"

namespace quire {

int read_size(const Config& config, std::string_view key, int fallback, int most) {
  const int size = fallback == 0 ? config.get<int>(key) : config.get(key, fallback);
  if (size < 1 || size > most) config.reject(key, fmt::format("is {}, but must be from 1 to {}", size, most));
  return size;
}

int read_even_size(const Config& config, std::string_view key, int fallback, int most) {
  const int size = read_size(config, key, fallback, most);
  if (size % 2 != 0) config.reject(key, fmt::format("is {}, but must be even", size));
  return size;
}

int read_taps(const Config& config, std::string_view key, int fallback) {
  const int taps = read_size(config, key, fallback, op::Convolve::kMostTaps);
  if (taps < 2) config.reject(key, "must be at least 2");
  return taps;
}

double read_positive(const Config& config, std::string_view key, double fallback) {
  const double value = fallback == 0 ? config.get<double>(key) : config.get(key, fallback);
  if (!(value > 0) || !std::isfinite(value)) config.reject(key, fmt::format("is {}, but must be above 0", value));
  return value;
}

Config text_config(const Config& config) {
  return config.section("text_config").value_or(config);
}

std::optional<Config> rope_section(const Config& config) {
  const std::optional<Config> scaling = config.section("rope_scaling");
  return scaling ? scaling : config.section("rope_parameters");
}

}  // namespace quire
