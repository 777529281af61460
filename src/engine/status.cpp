#include "engine/status.h"

#include "base/error.h"

namespace quire {
namespace {

/// Bounds the memory of the queue's prompts, at 256 MiB.
constexpr std::int64_t kMostOpenPromptTokens = std::int64_t{64} << 20;

/// Steps are sized to take a fraction of a second, so one that takes this long is stuck.
constexpr std::chrono::minutes kStuckAfter{2};

}  // namespace

void EngineStatus::admit(Load load) {
  if (has_lost_device_) throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
  const std::lock_guard lock(mutex_);
  const Load all{open_.requests + load.requests, open_.prompt_tokens + load.prompt_tokens};
  if (open_.requests > 0 && (all.requests > most_requests_ || all.prompt_tokens > kMostOpenPromptTokens)) {
    fail(ErrorKind::queue_full, "The queue is full, with {} sequences and {} prompt tokens. Try again shortly.",
         open_.requests, open_.prompt_tokens);
  }
  open_ = all;
}

void EngineStatus::publish(const EngineStats& stats, std::optional<Duration> step_start, Load ended) {
  const std::lock_guard lock(mutex_);
  stats_ = stats;
  step_start_ = step_start;
  open_ = {open_.requests - ended.requests, open_.prompt_tokens - ended.prompt_tokens};
}

bool EngineStatus::is_healthy() const {
  const std::lock_guard lock(mutex_);
  return !has_lost_device_ && (!step_start_ || system_clock().elapsed() - *step_start_ < kStuckAfter);
}

EngineStats EngineStatus::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting = open_.requests - stats.running;
  return stats;
}

}  // namespace quire
