#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/error.h"

namespace quire {

/// Whether a GPU has been lost, by an error or by its silence. A loss is for good. Any thread may use it.
class Watchdog {
 public:
  Watchdog(std::string device, Duration longest_wait) : device_(std::move(device)), longest_wait_(longest_wait) {}

  bool is_lost() const { return is_lost_; }

  /// Logs the first cause, and throws Error(unavailable).
  [[noreturn]] void lose(std::string_view cause);

  /// Both throw Error(unavailable) if the device is lost.
  void require_alive() const;
  void require_answer_since(Duration start);

 private:
  std::string device_;
  Duration longest_wait_;
  std::atomic<bool> is_lost_ = false;
};

/// Whether `work` came to its end, which only a lost device prevents.
template <typename Work>
bool unless_lost(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace quire
