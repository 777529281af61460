#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/clock.h"

namespace quire {

/// Lets one thread sleep until another notifies it. A notification is kept until a wait takes it.
class Wakeup {
 public:
  void notify() {
    const std::lock_guard lock(mutex_);
    is_notified_ = true;
    changed_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return std::exchange(is_notified_, false); });
  }

  void wait_for(Duration longest) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, longest, [this] { return std::exchange(is_notified_, false); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_notified_ = false;
};

}  // namespace quire
