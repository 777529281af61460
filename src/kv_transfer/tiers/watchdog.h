#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"

namespace quire::tiers {

/// Gives calls to a disk the timeout that a socket has and a file lacks. Each runs on a thread of its own, which is
/// left behind if it hangs. Any thread may use it.
class Watchdog {
 public:
  /// The work's side of a call.
  class Call {
   public:
    void note_progress() { last_progress_ = system_clock().elapsed(); }

    /// Only within `action` may the work touch what its caller owns. Gives false, without running that, if the caller
    /// has given up.
    bool with_caller(const std::function<void()>& action);

   private:
    friend class Watchdog;

    std::atomic<Duration> last_progress_ = system_clock().elapsed();
    std::mutex mutex_;
    std::condition_variable ended_;
    bool has_ended_ = false;
    bool is_abandoned_ = false;
    std::exception_ptr error_;
  };

  explicit Watchdog(Duration patience = std::chrono::seconds(5)) : patience_(patience) {}

  /// Waits for the work, and throws what it throws. Throws Error(io) if it makes no progress within the patience, and
  /// from then on at once, until it has returned.
  void run(std::function<void(Call&)> work) const;

 private:
  Duration patience_;
  std::shared_ptr<std::atomic<int>> hung_calls_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace quire::tiers
