#pragma once

#include "backend/backend.h"
#include "base/clock.h"

namespace quire {

/// Follows the weights that a prepared backend has yet to load, and logs when the last of them has arrived. The backend
/// and the clock must outlive it.
class LoadingProgress {
 public:
  LoadingProgress(const Backend& backend, const Clock& clock)
      : backend_(backend), clock_(clock), start_(clock.elapsed()), last_(backend.weight_usage()) {}

  /// As of the last update.
  bool is_loading() const { return last_.loading_bytes > 0; }

  /// Gives whether any of them have been read, or have arrived, since the last call.
  bool update();

 private:
  const Backend& backend_;
  const Clock& clock_;
  Duration start_;
  WeightUsage last_;
};

}  // namespace quire
