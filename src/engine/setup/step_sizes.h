#pragma once

#include <cstddef>
#include <vector>

#include "engine/setup/placement.h"
#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"

namespace quire {

/// How large steps are, and what their buffers take on each device.
///
/// The room for them does not shrink with the options for steps, or depend on the numerics. So those options do not
/// move a cut between devices, on which a reply may depend, unless they ask for more than the default.
struct StepSizes {
  struct OfGpu {
    std::size_t alone = 0;
    std::size_t sharing = 0;  ///< If the CPU has some of its experts.
  };

  SchedulerLimits limits;
  std::size_t host = 0;
  std::vector<OfGpu> gpus;   ///< [budgets.gpus]
  std::size_t smallest = 0;  ///< What the smallest steps would take of a GPU.

  /// `largest` has the largest pool and context that the model may be given.
  static StepSizes plan(const WeightCount& weights, const Settings& largest, const EngineOptions& options,
                        const Budgets& budgets, bool may_share_experts);
};

}  // namespace quire
