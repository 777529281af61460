#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace quire::tiers {

/// Threads for work that waits on disks and sockets. Tasks start in order. On these threads, a closed socket or a limit
/// on the size of files gives an error and no signal.
class IoThreads {
 public:
  explicit IoThreads(int threads);

  /// Waits for the tasks that have started, and drops the others.
  ~IoThreads() = default;

  /// From any thread. The task must not throw.
  void post(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace quire::tiers
