#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/harness.h"

namespace quire::testing {

inline void await_writes(const Engine& engine) {
  while (engine.stats().pending_writes > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// All zero for a tier that the engine lacks.
inline TierStats tier_stats(const Engine& engine, std::string_view name) {
  const std::vector<TierStats> tiers = engine.stats().tiers;
  const auto found = std::ranges::find(tiers, name, &TierStats::name);
  return found == tiers.end() ? TierStats() : *found;
}

/// Has engines hash even a tiny model in the background, and holds that back until it is released.
class HeldHashing {
 public:
  HashingOptions options() {
    return {.most_bytes_before_serving = 0,
            .cache_folder = home_.path(),
            .before_hashing = [this](const std::stop_token& stop) {
              std::unique_lock lock(mutex_);
              released_.wait(lock, stop, [&] { return is_released_; });
            }};
  }

  void release() { set_released(true); }
  void hold() { set_released(false); }

 private:
  void set_released(bool is_released) {
    const std::lock_guard lock(mutex_);
    is_released_ = is_released;
    released_.notify_all();
  }

  ScratchFolder home_;
  std::mutex mutex_;
  std::condition_variable_any released_;
  bool is_released_ = false;
};

}  // namespace quire::testing
