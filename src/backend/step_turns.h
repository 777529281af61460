#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backend/watchdog.h"
#include "base/error.h"

namespace quire {

/// Keeps the order of `forward`, `sample` and `wait` on a GPU, and says which of the steps in flight each call is for.
/// A loss may have cut any step short, so each call throws for that before it checks its turn.
class StepTurns {
 public:
  static constexpr int kInFlight = 2;

  explicit StepTurns(Watchdog& watchdog) : watchdog_(watchdog) {}

  /// Each gives the step's place among those in flight.
  int forward() {
    require(forwarded_ == sampled_, "a forward pass follows the sampling of the step before it");
    submitted_[forwarded_ % kInFlight] = system_clock().elapsed();
    return static_cast<int>(forwarded_++ % kInFlight);
  }

  int sample() {
    require(sampled_ < forwarded_ && sampled_ == retired_,
            "a step is sampled after its forward pass, and after the one before it has been waited for");
    sampled_at_ = system_clock().elapsed();
    return static_cast<int>(sampled_++ % kInFlight);
  }

  int oldest() const {
    require(retired_ < sampled_, "a step is waited for once, after it has been sampled");
    return static_cast<int>(retired_ % kInFlight);
  }

  /// For a wait that has run out. The host may have been stopped between a step's two halves, so it counts from the
  /// last.
  void require_answer() const { watchdog_.require_answer_since(sampled_at_); }

  /// Gives how long the oldest step took, as the host saw it.
  Duration retire() {
    const Duration start = std::max(submitted_[retired_ % kInFlight], last_retired_);
    ++retired_;
    last_retired_ = system_clock().elapsed();
    return last_retired_ - start;
  }

 private:
  void require(bool is_in_turn, const char* rule) const {
    watchdog_.require_alive();
    check(is_in_turn, rule);
  }

  Watchdog& watchdog_;
  std::uint64_t forwarded_ = 0;
  std::uint64_t sampled_ = 0;
  std::uint64_t retired_ = 0;
  std::array<Duration, kInFlight> submitted_{};
  Duration sampled_at_{};
  Duration last_retired_{};
};

}  // namespace quire
