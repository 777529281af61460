#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/system.h"

namespace quire {

/// Threads that queues share fairly. No queue may take them all, so a task in an empty queue usually starts at once.
/// When all are busy, the next goes to the queue that has the fewest, and of those to the one served longest ago.
/// Threads are started as they are needed. Any thread may use it.
class WorkerPool {
 public:
  class Task {
   public:
    virtual ~Task() = default;
    virtual void run() = 0;  ///< Must not throw.
  };

  struct Limits {
    int threads = 1;
    int threads_per_queue = 1;
    int tasks_per_queue = std::numeric_limits<int>::max();  ///< Running and waiting.
  };

  /// `doing` ends the sentence "too many requests are ...".
  WorkerPool(Limits limits, std::string doing);
  ~WorkerPool();

  /// A task that nobody else holds by its turn is not run. Throws Error(queue_full) at the limit.
  void submit(const std::string& queue, std::weak_ptr<Task> task);

  /// The tasks that wait for their turn.
  std::size_t waiting() const;

  /// Waits for the tasks that are running, and runs no more.
  void stop();

 private:
  struct Queue {
    std::deque<std::weak_ptr<Task>> waiting;
    int running = 0;
    std::uint64_t last_turn = 0;
  };
  using Queues = std::map<std::string, Queue>;

  Queues::iterator next_queue();
  void work();

  const Limits limits_;
  const std::string doing_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Queues queues_;  ///< Only those that have tasks.
  std::uint64_t turns_ = 0;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

/// Where a stage of a request runs. Work that waits for one thing never takes the threads of work that needs another.
enum class Pool {
  compute,    ///< Parsing, rendering, tokenizing, compiling and validating.
  downloads,  ///< Waits for other hosts.
  decoding,   ///< Waits for memory for pixels.
  engine,     ///< Waits for a step or a tier.
};

/// The pools that requests' stages run in. Each tenant has queues of its own in them.
class Workers {
 public:
  /// Large bodies queue apart, so that no number of them delays their own tenant's ordinary requests.
  static std::string queue_for(const std::string& tenant, std::size_t body_bytes = 0) {
    constexpr std::size_t kLargeBodyBytes = std::size_t{256} << 10;
    return (body_bytes > kLargeBodyBytes ? "large " : "small ") + tenant;
  }

  WorkerPool& operator[](Pool pool) { return pools_.at(static_cast<std::size_t>(pool)); }

  void stop() {
    for (WorkerPool& pool : pools_) pool.stop();
  }

 private:
  /// Workers compete with the engine's threads, so one queue takes about half of the cores.
  const int share_ = std::clamp(usable_cores() / 2, 2, 8);

  std::array<WorkerPool, 4> pools_{
      WorkerPool({.threads = 4 * share_, .threads_per_queue = share_}, "being read"),
      WorkerPool({.threads = 256, .threads_per_queue = 64, .tasks_per_queue = 64}, "downloading images"),
      WorkerPool({.threads = 64, .threads_per_queue = share_}, "waiting to decode images"),
      WorkerPool({.threads = 64, .threads_per_queue = 16}, "waiting for the cache")};
};

}  // namespace quire
