#pragma once

#include <functional>
#include <memory>

#include "engine/setup/memory_manager.h"
#include "engine/setup/planner.h"

namespace quire {

/// A model that has a place, and a backend there that has no weights yet.
struct OpenedModel : PlacedModel {
  Budgets budgets;  ///< That it was placed within.
  std::unique_ptr<Backend> backend;
};

/// Places a model on the devices that the options name, within what `memory` has left, and calls `start` once each GPU
/// in use has passed its self-check. Throws Error(bad_setting), or Error(unavailable) for a GPU that is lost meanwhile.
///
/// For `automatic`, it tries each CUDA GPU and then the CPU, until neither it nor `start` throws those, and logs why
/// each GPU was passed over. The threads must outlive the backend.
void open_devices(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                  MemoryManager& memory, ThreadPool& threads, const std::function<void(OpenedModel)>& start);

}  // namespace quire
