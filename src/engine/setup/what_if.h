#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

#include "engine/setup/planner.h"

// Asks the planner what other memory would lead to. A search for a limit takes some dozens of plans.

namespace quire {

/// Whether the numerics would be native if no other program used the GPUs.
bool would_be_native_on_idle_gpus(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                                  const Budgets& budgets);

/// The smallest --gpu-memory that keeps all layers on the GPUs, if there is one within what they have free.
std::optional<std::size_t> least_gpu_memory(const WeightCount& weights, const Settings& settings,
                                            const EngineOptions& options, const Budgets& budgets);

/// The options with other limits, so that some weights lie elsewhere: an eighth of the GPUs' goes to the CPU, and some
/// of the CPU's to the file. Where --weight-memory keeps most in the file, they go to memory instead.
EngineOptions with_weights_elsewhere(const std::filesystem::path& model, EngineOptions options);

}  // namespace quire
