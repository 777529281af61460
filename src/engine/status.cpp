#include "engine/status.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire {
namespace {

/// Bounds the memory of the queue's prompts, at 256 MiB.
constexpr std::int64_t kMostOpenPromptTokens = std::int64_t{64} << 20;

/// Steps are sized to take a fraction of a second, unless their weights have to be fetched.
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

void EngineStatus::count_open(Load load) {
  const std::lock_guard lock(mutex_);
  open_ = {open_.requests + load.requests, open_.prompt_tokens + load.prompt_tokens};
}

void EngineStatus::publish(const EngineStats& stats, std::optional<Duration> step_start, Load ended) {
  const std::lock_guard lock(mutex_);
  stats_ = stats;
  step_start_ = step_start;
  open_ = {open_.requests - ended.requests, open_.prompt_tokens - ended.prompt_tokens};
}

std::optional<std::string_view> EngineStatus::fault(const WeightUsage& weights, Duration now) {
  if (has_lost_device_) return kDeviceLost;
  if (weights.file_has_changed)
    return "the model's file has changed since it was opened; restore it, and restart Quire";

  const std::uint64_t progress =
      weights.read_bytes + weights.upload_bytes + weights.gpu_experts + weights.host_experts + weights.file_experts;
  const std::lock_guard lock(mutex_);
  if (std::exchange(progress_, progress) != progress) progress_seen_ = now;
  if (!step_start_ || now - std::max(*step_start_, progress_seen_) < kStuckAfter) return std::nullopt;
  return "the engine is not making progress";
}

EngineStats EngineStatus::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting = open_.requests - stats.running;
  return stats;
}

}  // namespace quire
