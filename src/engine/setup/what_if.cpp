#include "engine/setup/what_if.h"

#include <algorithm>

#include "base/system.h"
#include "engine/setup/memory_manager.h"
#include "engine/setup/search.h"

namespace quire {
namespace {

/// What a token may read from the file, so that a large model's replies still come within a minute.
constexpr std::size_t kMostStreamedBytes = std::size_t{64} << 20;

template <typename Holds>
std::size_t largest_size(std::size_t most, const Holds& holds) {
  constexpr std::size_t kUnit = 1024;
  return kUnit * largest_such(std::size_t{0}, most / kUnit, [&](std::size_t units) { return holds(kUnit * units); });
}

std::size_t largest_gpu(const Budgets& budgets) {
  return std::ranges::max(budgets.gpus, {}, &Budgets::OfGpu::bytes).bytes;
}

Budgets with_gpu_memory(Budgets budgets, std::size_t bytes) {
  for (Budgets::OfGpu& gpu : budgets.gpus) gpu.bytes = std::min(gpu.bytes, bytes);
  return budgets;
}

}  // namespace

std::optional<std::size_t> least_gpu_memory(const WeightCount& weights, const Settings& settings,
                                            const EngineOptions& options, const Budgets& budgets) {
  Budgets unlimited = budgets;
  for (Budgets::OfGpu& gpu : unlimited.gpus) gpu.bytes = gpu.gpu.free_bytes;
  const auto spills = [&](std::size_t bytes) {
    return !place_model(weights, settings, options, with_gpu_memory(unlimited, bytes))
                .placement.parts.back()
                .is_on_gpu();
  };
  if (budgets.gpus.empty() || spills(SIZE_MAX)) return std::nullopt;
  return largest_size(largest_gpu(unlimited), spills) + 1024;
}

EngineOptions with_weights_elsewhere(const std::filesystem::path& model, EngineOptions options) {
  const Outline outline = model;
  const StoredModel stored = StoredModel::from_outline(outline, options);
  const Settings settings = settle(options, stored.model());
  const WeightCount weights = stored.count(settings.load);
  ThreadPool threads(1);
  Budgets budgets = MemoryManager(options, available_memory()).left(find_gpus(options.device, threads));
  const auto place = [&](const Budgets& within) { return place_model(weights, settings, options, within).placement; };

  const std::size_t on_gpus = place(budgets).weights().gpu;
  if (on_gpus > 0) {
    options.gpu_memory = largest_size(largest_gpu(budgets), [&](std::size_t bytes) {
      return place(with_gpu_memory(budgets, bytes)).weights().gpu <= on_gpus - on_gpus / 8;
    });
    budgets = with_gpu_memory(budgets, *options.gpu_memory);
  }
  const BytesByPlace reads = place(budgets).token_reads();
  if (reads.host < reads.file) {
    options.weight_memory.reset();
    return options;
  }
  options.weight_memory = largest_size(std::min(budgets.host_weights, weights.bytes), [&](std::size_t bytes) {
    budgets.host_weights = bytes;
    return place(budgets).token_reads().file >= reads.file + std::min(reads.host / 2, kMostStreamedBytes);
  });
  return options;
}

}  // namespace quire
