#include "chat/runtime/worker_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace quire {

WorkerPool::WorkerPool(Limits limits, std::string doing) : limits_(limits), doing_(std::move(doing)) {}

WorkerPool::~WorkerPool() {
  stop();
}

void WorkerPool::submit(const std::string& queue, std::weak_ptr<Task> task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  const auto size_of = [](const Queue& one) { return one.running + static_cast<int>(one.waiting.size()); };
  Queue& own = queues_[queue];
  std::erase_if(own.waiting, [](const std::weak_ptr<Task>& waiting) { return waiting.expired(); });
  if (size_of(own) >= limits_.tasks_per_queue) {
    fail(ErrorKind::queue_full, "too many requests are {}; the limit is {}", doing_, limits_.tasks_per_queue);
  }
  own.waiting.push_back(std::move(task));

  int runnable = 0;
  for (const auto& [name, other] : queues_) runnable += std::min(size_of(other), limits_.threads_per_queue);
  try {
    if (std::ssize(threads_) < std::min(runnable, limits_.threads)) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    // The system's limit on threads is reached, so the task waits for one of those that there are.
    if (threads_.empty()) {
      own.waiting.pop_back();
      fail(ErrorKind::queue_full, "the server cannot start a thread");
    }
  }
  changed_.notify_one();
}

std::size_t WorkerPool::waiting() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& [name, queue] : queues_) {
    count += std::ranges::count_if(queue.waiting, [](const std::weak_ptr<Task>& task) { return !task.expired(); });
  }
  return count;
}

void WorkerPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

WorkerPool::Queues::iterator WorkerPool::next_queue() {
  const auto rank = [](Queues::iterator place) { return std::pair(place->second.running, place->second.last_turn); };
  auto next = queues_.end();
  for (auto place = queues_.begin(); place != queues_.end(); ++place) {
    if (place->second.waiting.empty() || place->second.running == limits_.threads_per_queue) continue;
    if (next == queues_.end() || rank(place) < rank(next)) next = place;
  }
  return next;
}

void WorkerPool::work() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    const auto place = next_queue();
    if (place == queues_.end()) {
      changed_.wait(lock);
      continue;
    }
    Queue& queue = place->second;
    const std::weak_ptr<Task> next = std::move(queue.waiting.front());
    queue.waiting.pop_front();
    queue.last_turn = ++turns_;
    ++queue.running;
    lock.unlock();
    if (const std::shared_ptr<Task> task = next.lock()) task->run();
    lock.lock();
    if (--queue.running == 0 && queue.waiting.empty()) queues_.erase(place);
  }
}

}  // namespace quire
