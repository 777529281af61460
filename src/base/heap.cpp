#include "base/heap.h"

#include <chrono>
#include <utility>

#include "base/memory.h"

namespace quire {

std::int64_t& thread_heap_bytes() {
  thread_local std::int64_t bytes = 0;
  return bytes;
}

void HeapTrimmer::request() {
  // The engine lets go of a cancelled request only after its step, which may be later than the first round.
  constexpr int kRounds = 5;
  const std::lock_guard lock(mutex_);
  if (std::exchange(rounds_left_, kRounds) == 0) requested_.notify_one();
}

void HeapTrimmer::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested() && requested_.wait(lock, stop, [this] { return rounds_left_ > 0; })) {
    requested_.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
    --rounds_left_;
    lock.unlock();
    return_free_memory();
    lock.lock();
  }
}

}  // namespace quire
