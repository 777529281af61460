#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>

#include "base/clock.h"
#include "engine/stats.h"

namespace quire {

/// What the engine's thread tells the others, and how full its queue is. Any thread may use it, and never waits for a
/// step.
class EngineStatus {
 public:
  struct Load {
    int requests = 0;
    std::int64_t prompt_tokens = 0;

    void add(int prompt_length) {
      ++requests;
      prompt_tokens += prompt_length;
    }
  };

  explicit EngineStatus(int most_requests) : most_requests_(most_requests) {}

  /// Counts new requests as open. Throws Error(queue_full or unavailable), and then counts none.
  void admit(Load load);

  /// The same for the engine's own requests, which are never refused.
  void count_open(Load load);

  /// `step_start` is that of the step or the load that the engine waits for. `ended` are open no more.
  void publish(const EngineStats& stats, std::optional<Duration> step_start, Load ended);

  void lose_device() { has_lost_device_ = true; }
  bool has_lost_device() const { return has_lost_device_; }

  /// As Engine::fault. A step has not hung, however long it takes, while `weights` shows that it gets further.
  std::optional<std::string_view> fault(const WeightUsage& weights, Duration now);

  EngineStats stats() const;

 private:
  const int most_requests_;
  std::atomic<bool> has_lost_device_ = false;

  mutable std::mutex mutex_;  ///< For the members below.
  EngineStats stats_;
  std::optional<Duration> step_start_;
  Load open_;
  std::uint64_t progress_ = 0;  ///< The sum of the weights' counters,
  Duration progress_seen_{};    ///< and when it was first seen.
};

}  // namespace quire
