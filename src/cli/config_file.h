#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace quire::cli {

inline constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

struct ConfigEntry {
  std::string name;  ///< A flag's, without its dashes.
  std::vector<std::string> values;
  int line = 0;
};

/// Reads what flat TOML and flat YAML have in common: `name = value` or `name: value`, quotes, lists and comments.
/// Lists do not nest. Throws Error(bad_setting), naming `source` and the line, and quoting no value.
std::vector<ConfigEntry> parse_config(std::string_view text, std::string_view source);

}  // namespace quire::cli
