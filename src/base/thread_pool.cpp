#include "base/thread_pool.h"

#include <chrono>
#include <system_error>

#include "base/error.h"

namespace quire {
namespace {

/// Long enough to bridge the sampling between two steps.
constexpr std::chrono::microseconds kSpinBeforeSleep{500};

/// Tells the processor that this is a busy wait.
void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins for a few microseconds, then offers the core to any other thread. Gives whether `done` came true.
template <typename Condition>
bool spin(const Condition& done) {
  for (int turn = 0; turn < 256; ++turn) {
    if (done()) return true;
    relax();
  }
  std::this_thread::yield();
  return done();
}

}  // namespace

ThreadPool::Turn::Turn(ThreadPool& pool) : pool_(pool.turn_holder_ == std::this_thread::get_id() ? nullptr : &pool) {
  if (pool_ == nullptr) return;
  const std::uint32_t ticket = pool.tickets_++;
  for (std::uint32_t ended = pool.ended_turns_; ended != ticket; ended = pool.ended_turns_)
    pool.ended_turns_.wait(ended);
  pool.turn_holder_ = std::this_thread::get_id();
}

ThreadPool::Turn::~Turn() {
  if (pool_ == nullptr) return;
  pool_->turn_holder_ = std::thread::id();
  const std::uint32_t ended = ++pool_->ended_turns_;
  if (ended != pool_->tickets_) pool_->ended_turns_.notify_all();
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::bad_setting, "cannot start {} threads ({}); lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::stop() {
  stopping_ = true;
  ++job_;
  job_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::distribute(int count, const void* body, Call call) {
  const Turn turn(*this);
  body_ = body;
  call_ = call;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto edge = [&](std::uint64_t thread) { return (count * thread + size() - 1) / size(); };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].range.store(edge(thread + 1) << 32 | edge(thread), std::memory_order_release);
  }
  ++job_;
  if (sleepers_ > 0) job_.notify_all();

  drain(0);
  while (!spin([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
}

void ThreadPool::drain(int thread) {
  int finished = 0;
  for (int turn = 0; turn < size(); ++turn) {
    std::atomic<std::uint64_t>& range = shares_[(thread + turn) % size()].range;
    std::uint64_t seen = range.load(std::memory_order_relaxed);
    while (static_cast<std::uint32_t>(seen) < seen >> 32) {
      // The owner takes from the front and others from the back, so they meet only once.
      const bool own = turn == 0;
      const std::uint64_t rest = own ? seen + 1 : seen - (std::uint64_t{1} << 32);
      if (!range.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
      call_(body_, static_cast<int>(own ? static_cast<std::uint32_t>(seen) : rest >> 32), thread);
      ++finished;
      seen = rest;
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t seen = job_; !stopping_; seen = job_) {
    drain(thread);
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    while (!spin([&] { return job_.load(std::memory_order_relaxed) != seen; })) {
      if (std::chrono::steady_clock::now() < deadline) continue;
      ++sleepers_;
      job_.wait(seen);
      --sleepers_;
    }
  }
}

}  // namespace quire
