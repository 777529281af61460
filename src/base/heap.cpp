#include "base/heap.h"

#include <chrono>
#include <utility>

#include "base/memory.h"

namespace quire {

std::int64_t& thread_heap_bytes() {
  thread_local std::int64_t bytes = 0;
  return bytes;
}

void HeapTrimmer::note_freed(std::size_t bytes) {
  // The engine lets go of a cancelled request only after its step, which may be later than the first round.
  constexpr int kRounds = 5;
  constexpr int kQuickRounds = 20;
  freed_ += bytes;
  const bool at_once = bytes > kMuchBytes;
  const std::lock_guard lock(mutex_);
  if (at_once) quick_rounds_left_ = kQuickRounds;
  if (std::exchange(rounds_left_, kRounds) == 0 || at_once) requested_.notify_one();
}

void HeapTrimmer::catch_up() {
  if (freed_ <= kMuchBytes) return;
  // The count falls only afterwards, so that other threads wait for the pages too.
  const std::lock_guard lock(catching_up_);
  const std::size_t freed = freed_;
  if (freed <= kMuchBytes) return;
  return_free_memory();
  freed_ -= freed;
}

void HeapTrimmer::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested() && requested_.wait(lock, stop, [this] { return rounds_left_ > 0; })) {
    const bool is_quick =
        requested_.wait_for(lock, stop, std::chrono::seconds(1), [this] { return quick_rounds_left_ > 0; });
    --(is_quick ? quick_rounds_left_ : rounds_left_);
    lock.unlock();
    return_free_memory();
    if (is_quick) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    lock.lock();
  }
}

}  // namespace quire
