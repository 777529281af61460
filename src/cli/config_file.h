#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace quire::cli {

inline constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

struct ConfigEntry {
  enum class Kind {
    nothing,  ///< A name alone, or YAML's null.
    scalar,
    list,   ///< Of scalars.
    table,  ///< Its one value is JSON.
  };

  std::string name;  ///< A flag's, without its dashes.
  Kind kind = Kind::nothing;
  std::vector<std::string> values;
  int line = 0;
  std::vector<std::string> members;  ///< The names in a table, spelt as `name` is.
};

/// Reads TOML, or YAML if the first setting is written `name: value`. Entries come in the order of their lines, and no
/// two have one name. Throws Error(bad_setting), naming `source` and the line, and quoting no value.
std::vector<ConfigEntry> parse_config(std::string_view text, std::string_view source);

}  // namespace quire::cli
