#pragma once

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace quire {

enum class ErrorKind {
  bad_request,     ///< A request's field has a value that cannot be served.
  context_length,  ///< A prompt is longer than the context.
  not_found,       ///< A request names a model or a stored response that there is not.
  conflict,        ///< Another worker or another run computes different bits.
  queue_full,      ///< The request may succeed later.
  unavailable,     ///< The engine is shutting down, or its device has failed.
  bad_setting,     ///< A flag or option is impossible.
  bad_file,        ///< A file is missing, malformed, or describes something unsupported.
  io,              ///< The disk, the network or the allocator failed.
};

inline constexpr std::string_view kDeviceLost = "the GPU has failed, and Quire must be restarted";

/// What bad input and I/O faults throw. The message names the cause and, where there is one, the way out.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::string field = {})
      : std::runtime_error(message), kind_(kind), field_(std::move(field)) {}

  ErrorKind kind() const { return kind_; }

  /// The request field at fault, or empty.
  const std::string& field() const { return field_; }

 private:
  ErrorKind kind_;
  std::string field_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Rejects a request for one field. The message reads "'field' <the rest>".
template <typename... Args>
[[noreturn]] void fail_field(std::string_view field, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::bad_request, fmt::format("'{}' {}", field, fmt::format(format, std::forward<Args>(args)...)),
              std::string(field));
}

/// Stops the process with its reason. For broken invariants only, never for bad input.
[[noreturn]] void panic(std::string_view reason, std::source_location where = std::source_location::current());

inline void check(bool holds, std::string_view reason, std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    panic(reason, where);
  }
}

}  // namespace quire
