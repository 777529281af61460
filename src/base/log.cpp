#include "base/log.h"

#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include <fmt/chrono.h>
#include <spdlog/async.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/json_writer.h"
#include "base/utf8.h"

namespace quire::log {
namespace {

constexpr std::size_t kMostWaitingLines = 4096;

/// Standard error, with a count of the flushes that have reached it.
class StderrSink final : public spdlog::sinks::stderr_color_sink_mt {
 public:
  void flush() override { ++flushes; }

  std::atomic<int> flushes = 0;
};

struct Output {
  Output() { use(Format::text); }

  void use(Format chosen) {
    format = chosen;
    sink->set_pattern(chosen == Format::json ? "%v" : "%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  }

  std::shared_ptr<StderrSink> sink = std::make_shared<StderrSink>();
  spdlog::logger direct{"quire", sink};
  std::shared_ptr<spdlog::details::thread_pool> background;
  std::shared_ptr<spdlog::async_logger> queued;
  std::atomic<spdlog::logger*> logger = &direct;
  std::atomic<Format> format;
  std::atomic<std::uint64_t> reported_drops = 0;
};

Output& output() {
  static Output instance;
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err,
                              spdlog::level::off};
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

void write_line(Level level, std::string_view message, std::span<const Field> fields) {
  const std::string line = format() == Format::json ? as_json(level, message, fields) : as_text(message, fields);
  output().logger.load()->log(to_spdlog(level), spdlog::string_view_t(line));
}

/// Waits until the reader has caught up, or the report could be dropped too.
void report_drops() {
  const std::uint64_t dropped = dropped_lines();
  if (dropped == output().reported_drops || output().background->queue_size() > kMostWaitingLines / 2) return;
  if (const std::uint64_t before = output().reported_drops.exchange(dropped); dropped > before) {
    write_line(Level::warning, fmt::format("{} lines of the log were dropped, since nothing read it", dropped - before),
               {});
  }
}

}  // namespace

void set_level(Level level) {
  output().logger.load()->set_level(to_spdlog(level));
}

void set_format(Format format) {
  output().use(format);
}

Format format() {
  return output().format;
}

void write_in_background() {
  Output& out = output();
  out.background = std::make_shared<spdlog::details::thread_pool>(kMostWaitingLines, 1);
  out.queued = std::make_shared<spdlog::async_logger>("quire", out.sink, out.background,
                                                      spdlog::async_overflow_policy::overrun_oldest);
  out.queued->set_level(out.direct.level());
  out.logger = out.queued.get();
}

std::uint64_t dropped_lines() {
  return output().logger == &output().direct ? 0 : output().background->overrun_counter();
}

bool flush(Duration longest) {
  const Duration deadline = system_clock().elapsed() + longest;
  const int before = output().sink->flushes;
  output().logger.load()->flush();
  while (output().sink->flushes == before) {
    if (system_clock().elapsed() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void write(Level level, std::string_view message, std::span<const Field> fields) {
  if (!output().logger.load()->should_log(to_spdlog(level))) return;
  report_drops();
  write_line(level, message, fields);
}

}  // namespace quire::log
