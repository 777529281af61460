#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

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

  /// `step_start` is that of the step that the engine waits for. `ended` are open no more.
  void publish(const EngineStats& stats, std::optional<Duration> step_start, Load ended);

  void lose_device() { has_lost_device_ = true; }
  bool has_lost_device() const { return has_lost_device_; }

  /// Whether the engine is idle or making progress, on a device that works.
  bool is_healthy() const;

  EngineStats stats() const;

 private:
  const int most_requests_;
  std::atomic<bool> has_lost_device_ = false;

  mutable std::mutex mutex_;  ///< For the members below.
  EngineStats stats_;
  std::optional<Duration> step_start_;
  Load open_;
};

}  // namespace quire
