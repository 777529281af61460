#pragma once

#include <condition_variable>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/job.h"

namespace quire {

/// What other threads ask of the engine's loop.
struct Mail {
  struct Forget {
    TenantId tenant;
    std::promise<std::size_t> freed_bytes;
  };

  std::vector<std::unique_ptr<Job>> arrivals;
  std::vector<std::uint64_t> alerts;  ///< Jobs whose readers have cancelled or caught up.
  std::vector<Forget> forgets;
  bool stop = false;
};

class Inbox {
 public:
  /// Calls `write(Mail&)` under the lock, and wakes the loop.
  template <typename Write>
  void post(const Write& write) {
    const std::lock_guard lock(mutex_);
    write(mail_);
    has_mail_ = true;
    posted_.notify_one();
  }

  /// Takes all the mail. With `wait`, sleeps until there is some.
  Mail take(bool wait) {
    std::unique_lock lock(mutex_);
    if (wait) posted_.wait(lock, [&] { return has_mail_; });
    has_mail_ = false;
    return std::exchange(mail_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  Mail mail_;
  bool has_mail_ = false;
};

}  // namespace quire
