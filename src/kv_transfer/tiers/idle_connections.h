#pragma once

#include <mutex>
#include <utility>
#include <vector>

namespace quire::tiers {

/// Open connections that no thread is using. `Handle` is an owning pointer.
template <typename Handle>
class IdleConnections {
 public:
  /// Null if there is none.
  Handle take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return {};
    Handle handle = std::move(idle_.back());
    idle_.pop_back();
    return handle;
  }

  void put(Handle handle) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(handle));
  }

 private:
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace quire::tiers
