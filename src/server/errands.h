#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

namespace quire {

/// Work that mostly waits, each piece on a thread of its own, so that it holds up nothing else. Any thread may use it.
class Errands {
 public:
  /// `doing` ends the sentence "too many requests are ...".
  Errands(std::size_t limit, std::string doing);

  /// Starts `work`, which must not throw, and gives the way to stop it. Throws Error(queue_full) at the limit.
  std::stop_source start(std::function<void(const std::stop_token&)> work);

  /// Stops all, and waits until they have ended and dropped what they held.
  void stop();

 private:
  struct Errand {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  const std::size_t limit_;
  const std::string doing_;
  std::mutex mutex_;
  std::list<Errand> errands_;
};

}  // namespace quire
