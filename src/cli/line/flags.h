#pragma once

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include <CLI/CLI.hpp>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace quire::cli {

inline constexpr int kMaxInt = std::numeric_limits<int>::max();

/// A shell does this for a whole word, but not after `--flag=`, and nothing does it for a config file.
inline std::string with_home_folder(std::string path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') fail(ErrorKind::bad_setting, "{} starts with ~, but HOME is not set", path);
  return path.replace(0, 1, home);
}

/// Adds flags to one section of a command's help. A bad value is an Error that names its flag and what it may be.
class Flags {
 public:
  Flags(CLI::App& command, std::string section) : command_(command), section_(std::move(section)) {}

  template <typename Target>
  CLI::Option* text(const std::string& names, const char* type, Target& target, const std::string& help) {
    return add(names, type, help, [&target](const std::string& /*flag*/, const std::string& value) { target = value; });
  }

  template <typename Target>
  CLI::Option* path(const std::string& names, const char* type, Target& target, const std::string& help) {
    return text(names, type, target, help)->transform(with_home_folder);
  }

  CLI::Option* list(const std::string& names, const char* type, std::vector<std::string>& target, const char* help) {
    return command_.add_option(names, target, help)->type_name(type)->allow_extra_args(false)->group(section_);
  }

  /// `take` gets each value of a flag that may be repeated.
  CLI::Option* each(const std::string& names, const char* type, const std::function<void(const std::string&)>& take,
                    const char* help) {
    const auto take_all = [take](const std::vector<std::string>& values) { std::ranges::for_each(values, take); };
    return command_.add_option_function<std::vector<std::string>>(names, take_all, help)
        ->type_name(type)
        ->allow_extra_args(false)
        ->group(section_);
  }

  CLI::Option* toggle(const std::string& names, bool& target, const std::string& help) {
    return command_.add_flag(names, target, help)->group(section_);
  }

  CLI::Option* action(const std::string& names, const std::string& help, std::function<void()> act) {
    return command_.add_flag_callback(names, std::move(act), help)->group(section_);
  }

  template <typename Target, typename Number>
  CLI::Option* number(const std::string& names, Target& target, Number min, Number max, const std::string& help) {
    return add(names, std::is_integral_v<Number> ? "N" : "X", help,
               [=, &target](const auto& flag, const auto& value) { target = parse_number(flag, value, min, max); });
  }

  template <typename Target>
  CLI::Option* count(const std::string& names, Target& target, const std::string& help) {
    return number(names, target, 1, kMaxInt, help);
  }

  template <typename Target>
  CLI::Option* size(const std::string& names, Target& target, const std::string& help) {
    return add(names, "SIZE", help, [&target](const std::string& flag, const std::string& value) {
      const std::size_t bytes = parse_size(value).value_or(0);
      if (bytes == 0) refuse(flag, value, "a size such as 512MiB or 2G");
      target = bytes;
    });
  }

  CLI::Option* size_or_zero(const std::string& names, std::optional<std::size_t>& target, const std::string& help) {
    return add(names, "SIZE", help, [&target](const std::string& flag, const std::string& value) {
      target = parse_size(value);
      if (!target) refuse(flag, value, "a size such as 512MiB or 2G, or 0");
    });
  }

  CLI::Option* seconds(const std::string& names, Duration& target, const std::string& help) {
    return add(names, "SECONDS", fmt::format("{} [{}]", help, to_seconds(target)),
               [&target](const std::string& flag, const std::string& value) {
                 const std::chrono::duration<double> seconds(parse_number(flag, value, 0.001, 1e6));
                 target = std::chrono::duration_cast<Duration>(seconds);
               });
  }

  /// `take` gets the index of the value among `choices`.
  CLI::Option* choice(const std::string& names, const std::vector<std::string>& choices, const std::string& help,
                      const std::function<void(std::size_t)>& take = {}) {
    const std::string type = CLI::detail::join(choices, "|");
    return add(names, type, help, [=](const std::string& flag, const std::string& value) {
      const auto found = std::ranges::find(choices, CLI::detail::to_lower(value));
      if (found == choices.end()) refuse(flag, value, CLI::detail::join(choices, " or "));
      if (take) take(found - choices.begin());
    });
  }

  /// Flags that other servers' command lines carry, for what is always on here.
  void needless(const std::string& name, const char* what) {
    action(name, "", [=] { log::info("{} changes nothing: {} is always on", name, what); })->group("");
  }

  using Take = std::function<void(const std::string& flag, const std::string& value)>;

  CLI::Option* add(const std::string& names, const std::string& type, const std::string& help, const Take& take) {
    std::string flag = names;
    if (const std::size_t comma = flag.find(','); comma != std::string::npos) flag.replace(comma, 1, " (").append(")");
    const auto callback = [take, flag](const std::string& value) { take(flag, value); };
    return command_.add_option_function<std::string>(names, callback, help)
        ->type_name(type)
        ->take_last()
        ->group(section_);
  }

  template <typename Number>
  static Number parse_number(const std::string& flag, std::string_view value, Number min, Number max) {
    Number number{};
    const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
    if (error == std::errc() && end == value.end() && number >= min && number <= max) return number;
    refuse(flag, value, fmt::format("a {}number from {} to {}", std::is_integral_v<Number> ? "whole " : "", min, max));
  }

  [[noreturn]] static void refuse(std::string_view flag, std::string_view value, std::string_view expected) {
    fail(ErrorKind::bad_setting, "{} must be {}, not '{}'", flag, expected, value);
  }

 private:
  CLI::App& command_;
  std::string section_;
};

}  // namespace quire::cli
