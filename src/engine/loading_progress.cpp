#include "engine/loading_progress.h"

#include <utility>

#include "base/log.h"
#include "base/units.h"

namespace quire {

bool LoadingProgress::update() {
  if (!is_loading()) return false;
  const WeightUsage usage = backend_.weight_usage();
  if (usage.loading_bytes == 0) {
    log::info("finished loading {} of weights, {:.1f} s after start-up",
              format_size(usage.gpu_bytes + usage.host_bytes), to_seconds(clock_.elapsed() - start_));
  }
  const WeightUsage before = std::exchange(last_, usage);
  return usage.read_bytes > before.read_bytes || usage.loading_bytes < before.loading_bytes;
}

}  // namespace quire
