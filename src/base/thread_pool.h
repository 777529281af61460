#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace quire {

/// Runs numbered tasks on the calling thread and a few workers. Callers take turns, in the order in which they came.
///
/// Each thread starts on a contiguous share, which keeps its memory stream whole, and then takes from the others'. A
/// job ends when its tasks have, so a worker that the system has descheduled holds nobody up unless it is in a task.
/// Workers spin briefly between jobs, then sleep.
class ThreadPool {
 public:
  /// Keeps the workers for its thread, over any number of jobs. Turns may nest.
  class Turn {
   public:
    explicit Turn(ThreadPool& pool);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    ThreadPool* pool_;  ///< Null within another.
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// The jobs that it has shared among its threads. Each ends in a barrier.
  std::uint32_t shared_jobs() const { return job_; }

  /// Calls `body(task, thread)` for each task in [0, count), and returns when all have. `body` must not throw.
  template <typename Body>
  void run(int count, const Body& body) {
    if (count <= 1 || size() == 1) {
      for (int task = 0; task < count; ++task) body(task, 0);
      return;
    }
    distribute(count, &body,
               [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

  /// Calls `body(item)` for each item in [0, count), in tasks of `grain` items.
  template <typename Body>
  void for_each(int count, int grain, const Body& body) {
    run((count + grain - 1) / grain, [&](int task, int /*thread*/) {
      for (int item = task * grain; item < std::min(count, (task + 1) * grain); ++item) body(item);
    });
  }

 private:
  using Call = void (*)(const void* body, int task, int thread);

  /// Tasks [next, end) in one word, so that a claim is always of the current job.
  struct alignas(128) Share {
    std::atomic<std::uint64_t> range = 0;
  };

  void distribute(int count, const void* body, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(128) std::atomic<int> unfinished_ = 0;
  alignas(128) std::atomic<std::uint32_t> job_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(128) std::atomic<std::thread::id> turn_holder_;
  std::atomic<std::uint32_t> tickets_ = 0;
  std::atomic<std::uint32_t> ended_turns_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace quire
