#include "kv_transfer/tiers/watchdog.h"

#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace quire::tiers {

bool Watchdog::Call::with_caller(const std::function<void()>& action) {
  const std::lock_guard lock(mutex_);
  if (is_abandoned_) return false;
  action();
  note_progress();
  return true;
}

void Watchdog::run(std::function<void(Call&)> work) const {
  if (*hung_calls_ > 0) fail(ErrorKind::io, "an earlier call to the disk has not returned");
  const auto call = std::make_shared<Call>();
  try {
    std::thread([call, hung_calls = hung_calls_, work = std::move(work)] {
      try {
        work(*call);
      } catch (...) {
        call->error_ = std::current_exception();
      }
      const std::lock_guard lock(call->mutex_);
      call->has_ended_ = true;
      if (call->is_abandoned_) --*hung_calls;
      call->ended_.notify_one();
    }).detach();
  } catch (const std::system_error& error) {
    fail(ErrorKind::io, "cannot start a thread: {}", error.what());
  }

  std::unique_lock lock(call->mutex_);
  while (!call->has_ended_) {
    const Duration left = call->last_progress_.load() + patience_ - system_clock().elapsed();
    if (left <= Duration()) {
      call->is_abandoned_ = true;
      ++*hung_calls_;
      fail(ErrorKind::io, "the disk has not answered for {} s", to_seconds(patience_));
    }
    call->ended_.wait_for(lock, left);
  }
  if (call->error_) std::rethrow_exception(std::exchange(call->error_, nullptr));
}

}  // namespace quire::tiers
