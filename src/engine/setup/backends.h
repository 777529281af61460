#pragma once

#include <functional>
#include <memory>

#include "engine/setup/draft_choice.h"
#include "engine/setup/memory_manager.h"
#include "engine/setup/sharing.h"

namespace quire {

/// A model that has a place, and a backend there that has no weights yet.
struct OpenedModel : PlacedModel {
  Budgets budgets;  ///< That it was placed within.
  std::unique_ptr<Backend> backend;
  std::size_t weight_bytes = 0;  ///< With those of its draft.
};

/// Places a model, with its draft as far as `DraftedModel::place` allows, on the devices that the options name, within
/// the budgets of `memory`. It has other engines unloaded until there is room, and calls `start` once each GPU in use
/// has passed its self-check. Throws Error(bad_setting), or Error(unavailable) for a GPU that is lost meanwhile.
///
/// For `automatic`, it tries each CUDA GPU and then the CPU, until neither it nor `start` throws those, and logs why
/// each GPU was passed over. The threads must outlive the backend.
void open_devices(const WeightCount& weights, const Settings& settings, const std::optional<DraftedModel>& drafted,
                  const EngineOptions& given, MemoryManager& memory, ThreadPool& threads,
                  const std::function<void(OpenedModel)>& start, const Sharing& sharing = {});

}  // namespace quire
