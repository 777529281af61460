#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace quire::gguf {

/// What a GGUF name and a `transformers` name start with, after the layer if they have one. A row with an ending, such
/// as ".weight", stands for one tensor; any other for each tensor of a module.
struct Rename {
  std::string_view from;
  std::string_view to;
};

/// Takes `start`, a number and a dot off the front of a name, and gives the number.
inline std::optional<int> take_number(std::string_view& name, std::string_view start) {
  if (!name.starts_with(start)) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(name.begin() + start.size(), name.end(), number);
  if (error != std::errc() || number < 0 || end == name.end() || *end != '.') return std::nullopt;
  name = {end + 1, name.end()};
  return number;
}

}  // namespace quire::gguf
