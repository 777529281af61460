#pragma once

#include "engine/setup/placement.h"
#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"

namespace quire {

struct PlacedModel {
  Placement placement;
  Settings settings;  ///< With all that depends on memory, but for what `settle_context` does.
};

/// Decides where everything lies. It looks at nothing but its arguments, and takes the first of these that fits:
///
/// 1. All on the GPUs, and on as few of them as will do.
/// 2. All layers on the GPUs, with as many of their experts as fit. The CPU multiplies the others.
/// 3. The first layers on the GPUs, and the others on the CPU.
///
/// The CPU's weights lie in the host's memory as far as it goes, and otherwise in the files. The result is within the
/// GPUs' budgets. It exceeds the host's only if the pool and the tier that the options ask for do.
PlacedModel place_model(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                        const Budgets& budgets);

}  // namespace quire
