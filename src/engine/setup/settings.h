#pragma once

#include <algorithm>
#include <cstddef>

#include "formats/weight_files.h"
#include "models/model.h"
#include "quire/options.h"
#include "scheduler/scheduler.h"
#include "spec/kv_layout.h"

namespace quire {

/// An engine's options, checked against the model and the machine, with every choice made.
struct Settings {
  int threads = 1;
  LoadOptions load;
  KvLayout layout;
  std::size_t pool_blocks = 0;
  std::size_t host_cache_bytes = 0;  ///< Of the tier in the host's memory. With 0 there is none.
  int max_context = 0;
  bool prefix_cache = true;
  bool pools = false;  ///< The model's outputs are hidden states, of which any row may need one.
  SchedulerLimits limits;
  SuppressedTokens suppressed;
  std::optional<Vision> vision;  ///< Known once the weights are counted.
  PoolProbe probe;

  Capacity capacity() const {
    const int tile_tokens = vision ? std::min(vision->most_tile_tokens(), max_context) : 0;
    const int rows = std::max(limits.rows(), limits.sequences + layout.least_chunk);
    return {pool_blocks, rows, pools ? rows : limits.outputs, max_context, tile_tokens, limits.sequences};
  }
};

/// The longest text that a model's publisher gives it.
int usual_context(const Model& model);

/// Leaves out the options that mean nothing to a model that embeds or reranks, or would only make it worse. So one set
/// of options serves for all of a server's models.
EngineOptions fit_options(EngineOptions options, const Model& model);

int thread_count(const EngineOptions& options);

/// Makes every choice that does not depend on memory; `max_context` is then the longest that is allowed. Throws
/// Error(bad_setting) for an impossible setting, with the numbers and the way out.
Settings settle(const EngineOptions& options, const Model& model);

/// The limits of a step. Those that the options leave open are the defaults, halved so many times.
SchedulerLimits step_limits(const EngineOptions& options, int halvings = 0);
inline constexpr int kMostStepHalvings = 5;

/// Once the pool has its size: lowers `max_context` to what it holds, and throws likewise.
void settle_context(Settings& settings, const EngineOptions& options);

std::size_t count_blocks(const KvLayout& layout, std::size_t pool_bytes);

/// The longest sequence, of at most `wanted` tokens, that a pool serves. It may be 0.
int longest_fitting(const KvLayout& layout, std::size_t pool_blocks, int wanted);

}  // namespace quire
