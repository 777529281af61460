#pragma once

#include <cstddef>

#include "base/kv_layout.h"
#include "engine/options.h"
#include "formats/weight_files.h"
#include "models/model.h"
#include "scheduler/scheduler.h"

namespace quire {

/// An engine's options, checked against the model and the machine, with every choice made.
struct Settings {
  int threads = 1;
  LoadOptions load;
  KvLayout layout;
  std::size_t pool_blocks = 0;
  int max_context = 0;
  SchedulerLimits limits;
};

/// `spare_memory` is what will be left once the weights are loaded. Throws Error(bad_setting) for an impossible
/// setting, with the numbers and the way out.
Settings settle(const EngineOptions& options, const Model& model, std::size_t spare_memory);

/// About how much memory the weights will take.
std::size_t estimate_weight_bytes(const WeightFiles& files, Quantize quantize);

}  // namespace quire
