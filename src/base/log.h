#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <fmt/core.h>

#include "base/clock.h"

namespace quire::log {

enum class Level { debug, info, warning, error, off };

/// Lines below this level are dropped. It starts at `info`.
void set_level(Level level);

enum class Format { text, json };

/// It starts as `text`. It is set before there are other threads.
void set_format(Format format);
Format format();

/// From here on a thread of its own writes the lines, so that no caller waits for whoever reads them. Of more than
/// 4,096 lines that wait, the oldest are dropped. It is called once.
void write_in_background();
std::uint64_t dropped_lines();

/// Gives false if lines still wait after `longest`. The process must then end by `_Exit`, since `exit` would wait.
[[nodiscard]] bool flush(Duration longest);

/// In text it follows the message as NAME=VALUE. In JSON it is a member, and a duration's name ends in `_seconds`.
struct Field {
  std::string_view name;
  std::variant<std::string, std::int64_t, Duration> value;
  bool is_in_message = false;  ///< Then text leaves it out.
};

/// Writes one line to standard error. Control characters are escaped, so no value can forge a second line.
void write(Level level, std::string_view message, std::span<const Field> fields = {});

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
