#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "base/system.h"
#include "chat/runtime/worker_pool.h"

namespace quire {

/// Where a stage of a request runs. Work that waits for one thing never takes the threads of work that needs another.
enum class Pool {
  compute,    ///< Parsing, rendering, tokenizing, compiling and validating.
  downloads,  ///< Waits for other hosts.
  decoding,   ///< Waits for memory for pixels.
  engine,     ///< Waits for a step or a tier.
  none,       ///< On the I/O thread, so it must be quick and wait for nothing.
};

/// A server's pools. Each tenant has queues of its own in them.
class Workers {
 public:
  /// Large bodies queue apart, so that no number of them delays their own tenant's ordinary requests.
  static std::string queue_for(const std::string& tenant, std::size_t body_bytes = 0) {
    constexpr std::size_t kLargeBodyBytes = std::size_t{256} << 10;
    return (body_bytes > kLargeBodyBytes ? "large " : "small ") + tenant;
  }

  WorkerPool& operator[](Pool pool) { return pools_.at(static_cast<std::size_t>(pool)); }

  void stop() {
    for (WorkerPool& pool : pools_) pool.stop();
  }

 private:
  /// Workers compete with the engine's threads, so one queue takes about half of the cores.
  const int share_ = std::clamp(usable_cores() / 2, 2, 8);

  std::array<WorkerPool, 4> pools_{
      WorkerPool({.threads = 4 * share_, .threads_per_queue = share_}, "being read"),
      WorkerPool({.threads = 256, .threads_per_queue = 64, .tasks_per_queue = 64}, "downloading images"),
      WorkerPool({.threads = 64, .threads_per_queue = share_}, "waiting to decode images"),
      WorkerPool({.threads = 64, .threads_per_queue = 16}, "waiting for the cache")};
};

}  // namespace quire
