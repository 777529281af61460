#pragma once

#include <chrono>
#include <ctime>

namespace quire {

using Duration = std::chrono::nanoseconds;

/// The source of time, so that tests can supply their own. Safe to call from any thread.
class Clock {
 public:
  virtual ~Clock() = default;

  /// Time since an arbitrary start. It never goes back.
  virtual Duration elapsed() const = 0;

  virtual std::chrono::system_clock::time_point calendar() const = 0;

  std::time_t unix_time() const { return std::chrono::system_clock::to_time_t(calendar()); }
};

const Clock& system_clock();

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace quire
