#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engine/setup/decode_speed.h"
#include "engine/setup/placement.h"
#include "formats/hub.h"
#include "quire/options.h"

namespace quire {

/// The memory that an engine would take for a model, worked out by the code that an engine starts with.
struct MemoryPlan {
  struct Fit {
    int tokens = 0;
    std::size_t bytes = 0;      ///< The most that one sequence of that length holds.
    std::size_t sequences = 0;  ///< How many the pool holds at once, if they share nothing.
  };

  std::string family;
  std::string weight_format;
  Placement placement;
  std::size_t weight_bytes = 0;
  std::size_t free_bytes = 0;   ///< Of the devices that were asked for, before the weights.
  std::size_t cache_bytes = 0;  ///< --cache-memory even if this machine lacks it, or else what an engine would take.
  std::size_t least_cache_bytes = 0;  ///< That serve the longest sequence that the options ask for.

  std::size_t bytes_per_token = 0;  ///< Over all layers, as in EngineInfo.

  /// A long sequence holds these for each token, and the two fixed amounts.
  std::size_t lasting_bytes_per_token = 0;  ///< In the layers that no window or bound limits.
  std::size_t window_bytes = 0;             ///< In the others.
  std::size_t state_bytes = 0;              ///< In recurrent layers.

  int model_context = 0;
  int max_context = 0;  ///< The longest sequence that is allowed and that the pool holds. It may be 0.
  int max_num_seqs = 0;
  std::vector<Fit> fits;  ///< By length, up to the longest that is allowed.

  std::string refusal;       ///< Why memory could not be reserved for it. Empty if it runs.
  bool fits_memory = false;  ///< It runs, and the devices that were asked for have room for all the weights.

  DecodeSpeed decode;                           ///< Not in a quick plan.
  std::optional<std::size_t> least_gpu_memory;  ///< That keeps all layers on the GPUs. Only in a thorough plan.

  bool runs() const { return refusal.empty(); }
};

/// A thorough plan of a very large model on a GPU takes some seconds.
enum class PlanEffort { quick, with_speed, thorough };

/// Throws Error for a model or a setting that no machine could run. Too little memory is no error.
MemoryPlan plan_memory(const Outline& model, const EngineOptions& given, PlanEffort effort = PlanEffort::quick);

}  // namespace quire
