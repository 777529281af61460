#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "engine/setup/memory_manager.h"
#include "engine/setup/planner.h"

namespace quire {

/// The threads and the memory of all of a process's engines. One thread at a time makes or destroys those engines.
struct Resources {
  /// Throws Error(bad_setting).
  explicit Resources(const EngineOptions& options);

  ThreadPool threads;
  MemoryManager memory;
};

/// Another model that the process is meant to serve, whether or not it is loaded.
struct Neighbour {
  std::size_t weight_bytes = 0;
  bool has_cache = true;
};

/// How an engine lives beside others. By default it is alone.
struct Sharing {
  std::shared_ptr<Resources> resources;
  std::vector<Neighbour> neighbours;

  /// Destroys another engine, which may have to wait for its requests. Gives false if there is none.
  std::function<bool()> unload_one = [] { return false; };
};

/// What a model leaves to its neighbours. Neither function asks which of them are loaded, so a model's placement, and
/// with it its bits and its context, never depend on the order of requests.
///
/// The first sets aside room for small models without a cache, so that an embedder stays beside a model of any size.
Budgets without_small_neighbours(Budgets budgets, std::span<const Neighbour> neighbours);

/// The second divides the default pool and host tier that the model has when it is `alone`, among itself and as many
/// neighbours as fit in half of that pool. It gives nothing if that leaves the options as they are.
std::optional<EngineOptions> with_shared_cache(EngineOptions options, const PlacedModel& alone,
                                               std::span<const Neighbour> neighbours);

}  // namespace quire
