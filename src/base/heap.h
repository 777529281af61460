#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>

namespace quire {

/// The bytes that this thread has taken with `new`, less those that it has freed. Only a program that links
/// `quire_heap_hooks` counts; a library must leave its host's `operator new` alone.
std::int64_t& thread_heap_bytes();

/// What this thread allocates and frees while it lives is not counted: for memory that has a budget of its own.
class UncountedScope {
 public:
  UncountedScope() = default;
  UncountedScope(const UncountedScope&) = delete;
  UncountedScope& operator=(const UncountedScope&) = delete;
  ~UncountedScope() { thread_heap_bytes() = before_; }

 private:
  std::int64_t before_ = thread_heap_bytes();
};

/// Gives the allocator's free pages back to the system. Any thread may use it.
class HeapTrimmer {
 public:
  static constexpr std::size_t kMuchBytes = std::size_t{4} << 20;

  /// Says that `bytes` have been freed, or soon will be. They go back within a second, or if they are many a few
  /// milliseconds, on a thread of its own. It never waits.
  void note_freed(std::size_t bytes);

  /// Does so on this thread, if much has been freed since it last did. Each thread's allocator keeps its own free
  /// pages, so work that can outrun the other thread calls this before it takes more.
  void catch_up();

 private:
  void run(const std::stop_token& stop);

  std::atomic<std::size_t> freed_ = 0;
  std::mutex catching_up_;
  std::mutex mutex_;
  std::condition_variable_any requested_;
  int rounds_left_ = 0;
  int quick_rounds_left_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace quire
