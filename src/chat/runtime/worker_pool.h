#pragma once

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

}  // namespace quire
