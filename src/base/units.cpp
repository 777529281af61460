#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "base/strings.h"

namespace quire {
namespace {

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "i" || unit == "ib" || unit == "b")) return {};
  return std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

}  // namespace

std::optional<std::size_t> parse_size(std::string_view text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  std::string unit = lower_case({rest, text.end()});
  std::erase(unit, ' ');
  const std::optional<double> scale = unit_bytes(unit);
  if (!scale || std::isnan(number) || number < 0 || number * *scale >= 0x1p62) return std::nullopt;
  return static_cast<std::size_t>(number * *scale);
}

std::string format_size(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value == std::floor(value) ? 0 : 1, units.at(unit));
}

}  // namespace quire
