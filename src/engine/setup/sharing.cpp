#include "engine/setup/sharing.h"

#include <algorithm>

#include "base/system.h"

namespace quire {
namespace {

/// Small neighbours get at most one part in so many of a memory.
constexpr std::size_t kSmallShare = 8;

/// A shared pool still holds a sequence of this length, if it did before.
constexpr int kLeastSharedTokens = 4096;

/// Its weights, and a generous guess at the buffers of its steps.
std::size_t footprint_of(const Neighbour& neighbour) {
  return neighbour.weight_bytes + neighbour.weight_bytes / 8 + (std::size_t{256} << 20);
}

}  // namespace

Resources::Resources(const EngineOptions& options)
    : threads(thread_count(options)), memory(options, available_memory()) {}

Budgets without_small_neighbours(Budgets budgets, std::span<const Neighbour> neighbours) {
  std::size_t weights = 0;
  std::size_t footprints = 0;
  for (const Neighbour& neighbour : neighbours) {
    weights += neighbour.has_cache ? 0 : neighbour.weight_bytes;
    footprints += neighbour.has_cache ? 0 : footprint_of(neighbour);
  }
  const auto set_aside = [](std::size_t& budget, std::size_t bytes) {
    budget -= bytes <= budget / kSmallShare ? bytes : 0;
  };
  set_aside(budgets.gpus.empty() ? budgets.host : budgets.gpus.front().bytes, footprints);
  if (budgets.gpus.empty()) set_aside(budgets.host_weights, weights);
  return budgets;
}

std::optional<EngineOptions> with_shared_cache(EngineOptions options, const PlacedModel& alone,
                                               std::span<const Neighbour> neighbours) {
  const Settings& settings = alone.settings;
  const std::size_t whole = settings.pool_blocks * settings.layout.block_bytes;
  std::vector<Neighbour> smallest_first(neighbours.begin(), neighbours.end());
  std::ranges::sort(smallest_first, {}, &Neighbour::weight_bytes);
  std::size_t left = whole;
  std::size_t caches = 1;
  for (const Neighbour& neighbour : smallest_first) {
    if (footprint_of(neighbour) > left - whole / 2) break;
    left -= footprint_of(neighbour);
    caches += neighbour.has_cache ? 1 : 0;
  }
  if (left == whole) return std::nullopt;

  const int tokens = options.max_context.value_or(std::min(settings.max_context, kLeastSharedTokens));
  const std::size_t least = settings.layout.pool_blocks_for(tokens) * settings.layout.block_bytes;
  options.cache_memory = options.cache_memory.value_or(std::min(std::max(left / caches, least), whole));
  options.host_cache_memory = options.host_cache_memory.value_or(settings.host_cache_bytes / caches);
  return options;
}

}  // namespace quire
