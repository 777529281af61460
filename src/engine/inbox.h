#pragma once

#include <condition_variable>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"

namespace quire {

/// What other threads ask of the engine's loop.
struct Mail {
  struct Arrival {
    std::string tenant;
    std::unique_ptr<Request> request;  ///< The loop fills in its tenant's number.
  };

  struct Forget {
    std::string tenant;
    std::promise<std::size_t> freed_bytes;
  };

  struct Look {
    std::string tenant;
    std::promise<TenantView> view;
  };

  std::vector<Arrival> arrivals;
  std::vector<std::uint64_t> alerts;  ///< Requests whose readers have cancelled or caught up.
  std::vector<Forget> forgets;
  std::vector<Look> looks;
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

  /// Takes all the mail. Until there is some, it sleeps: for `longest`, or without that for ever.
  Mail take(std::optional<Duration> longest) {
    std::unique_lock lock(mutex_);
    const auto has_mail = [&] { return has_mail_; };
    if (!longest) posted_.wait(lock, has_mail);
    if (longest > Duration()) posted_.wait_for(lock, *longest, has_mail);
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
