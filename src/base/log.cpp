#include "base/log.h"

#include <array>
#include <atomic>
#include <memory>

#include <fmt/chrono.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/utf8.h"

namespace quire::log {
namespace {

struct Output {
  Output() { use(Format::text); }

  void use(Format chosen) {
    format = chosen;
    logger.set_pattern(chosen == Format::json ? "%v" : "%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  }

  spdlog::logger logger{"quire", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  std::atomic<Format> format;
};

Output& output() {
  static Output instance;
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return levels.at(static_cast<std::size_t>(level));
}

std::string as_text(std::string_view message, std::span<const Field> fields) {
  std::string whole(message);
  for (const auto& [name, value, is_in_message] : fields) {
    if (is_in_message) continue;
    whole += fmt::format(" {}=", name);
    if (const auto* text = std::get_if<std::string>(&value)) whole += *text;
    if (const auto* number = std::get_if<std::int64_t>(&value)) whole += fmt::to_string(*number);
    if (const auto* time = std::get_if<Duration>(&value)) whole += fmt::format("{:.3f}s", to_seconds(*time));
  }
  return utf8::escape_controls(whole);
}

std::string as_json(Level level, std::string_view message, std::span<const Field> fields) {
  constexpr std::array kLevels{"debug", "info", "warning", "error"};
  const auto now = system_clock().calendar();
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(now.time_since_epoch()).count() % 1000;
  JsonWriter json;
  json.object([&] {
    json.member("time",
                fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(now)), milliseconds));
    json.member("level", kLevels.at(static_cast<std::size_t>(level))).member("message", message);
    for (const auto& [name, value, is_in_message] : fields) {
      if (const auto* text = std::get_if<std::string>(&value)) json.member(name, *text);
      if (const auto* number = std::get_if<std::int64_t>(&value)) json.member(name, *number);
      if (const auto* time = std::get_if<Duration>(&value)) {
        json.member(fmt::format("{}_seconds", name), static_cast<float>(to_seconds(*time)));
      }
    }
  });
  return json.take();
}

}  // namespace

void set_level(Level level) {
  output().logger.set_level(to_spdlog(level));
}

void set_format(Format format) {
  output().use(format);
}

Format format() {
  return output().format;
}

void write(Level level, std::string_view message, std::span<const Field> fields) {
  if (!output().logger.should_log(to_spdlog(level))) return;
  const std::string line = format() == Format::json ? as_json(level, message, fields) : as_text(message, fields);
  output().logger.log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace quire::log
