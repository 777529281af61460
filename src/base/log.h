#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace quire::log {

enum class Level { debug, info, warning, error };

/// Lines below this level are dropped. It starts at `info`.
void set_level(Level level);

/// Writes one line to standard error. Control characters are escaped, so no value can forge a second line.
void write(Level level, std::string_view message);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace quire::log
