#pragma once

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

/// Gives the allocator's free pages back to the system, on a thread of its own.
class HeapTrimmer {
 public:
  /// Says that memory has been freed, or soon will be. It goes back within a second, or if `at_once` a few
  /// milliseconds. Any thread may call this, and it never waits.
  void request(bool at_once = false);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any requested_;
  int rounds_left_ = 0;
  int quick_rounds_left_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace quire
