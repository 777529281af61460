#include "engine/setup/what_if.h"

#include <algorithm>

#include "base/system.h"
#include "engine/setup/memory_manager.h"
#include "engine/setup/search.h"

namespace quire {
namespace {

/// What a token may read from the file, so that a large model's replies still come within a minute.
constexpr std::size_t kMostStreamedBytes = std::size_t{64} << 20;

/// More than a driver takes of a GPU that no other program uses.
constexpr std::size_t kIdleGpuUsedBytes = std::size_t{1} << 30;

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

/// As they would be if each GPU had `free_bytes` of it free.
template <typename FreeBytes>
Budgets with_gpus_anew(Budgets budgets, const EngineOptions& options, const FreeBytes& free_bytes) {
  std::vector<Gpu> gpus;
  for (const Budgets::OfGpu& one : budgets.gpus) gpus.emplace_back(one.gpu).free_bytes = free_bytes(one.gpu);
  budgets.gpus = MemoryManager(options, budgets.host).left(gpus).gpus;
  return budgets;
}

}  // namespace

bool would_be_native_on_idle_gpus(const WeightCount& weights, const Settings& settings, const EngineOptions& options,
                                  const Budgets& budgets) {
  const Budgets idle = with_gpus_anew(budgets, options, [](const Gpu& gpu) {
    return std::max(gpu.free_bytes, gpu.memory_bytes - std::min(gpu.memory_bytes, kIdleGpuUsedBytes));
  });
  return place_model(weights, settings, options, idle).placement.numerics == Numerics::native;
}

std::optional<std::size_t> least_gpu_memory(const WeightCount& weights, const Settings& settings,
                                            const EngineOptions& options, const Budgets& budgets) {
  const Budgets unlimited =
      with_gpus_anew(budgets, {.gpu_memory = SIZE_MAX}, [](const Gpu& gpu) { return gpu.free_bytes; });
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
  options = fit_options(options, stored.model());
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
  if (reads.host < reads.file && budgets.host_weights < budgets.host / 2) {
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
