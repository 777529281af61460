#include "engine/setup/memory_manager.h"

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace {

/// For what no reservation covers: the buffers that read weights, the kernels' scratch space, and small requests.
constexpr std::size_t kProcessBytes = std::size_t{128} << 20;

/// Other programs grow, and allocators round.
std::size_t less_headroom(std::size_t free_bytes) {
  return free_bytes - free_bytes / 32;
}

std::size_t most_for_integrated_gpu(std::size_t host_budget) {
  return host_budget / 3 * 2;
}

void require_room_for_unstreamable(const Placement::Part& part) {
  if (part.keeps_unstreamable()) return;
  fail(ErrorKind::bad_setting,
       "{} of the weights are large GPTQ, AWQ or transposed matrices, which cannot be read from their files on demand, "
       "and only {} of memory is for weights; raise --weight-memory, or use a GGUF file",
       format_size(part.unstreamable_bytes), format_size(part.most_host_weight_bytes));
}

}  // namespace

std::size_t shared_host_bytes(const Placement::Part& part, std::size_t host_budget) {
  return std::min(part.weights.gpu + part.pool_bytes + part.step_bytes, most_for_integrated_gpu(host_budget));
}

Budget::Reservation Budget::reserve(std::size_t bytes, std::string_view purpose) {
  if (bytes > left_) {
    fail(ErrorKind::bad_setting, "{} would take {}, but only {} of {} is free", purpose, format_size(bytes),
         format_size(left_), name_);
  }
  left_ -= bytes;
  return {this, GiveBack{bytes}};
}

MemoryManager::MemoryManager(const EngineOptions& options, std::size_t free_host_bytes)
    : gpu_limit_(options.gpu_memory),
      host_("memory", less_headroom(free_host_bytes - std::min(kProcessBytes, free_host_bytes / 2))),
      host_weights_("--weight-memory", options.weight_memory.value_or(SIZE_MAX)) {}

Budgets MemoryManager::measure(std::span<const Gpu> gpus, std::size_t (Budget::*bytes_of)() const) {
  Budgets budgets{std::invoke(bytes_of, host_), std::invoke(bytes_of, host_weights_)};
  for (const Gpu& gpu : gpus) {
    const std::string name = name_of(gpu.choice);
    if (gpu.shares_host_memory()) integrated_.insert(name);
    const std::size_t by_default = gpu.shares_host_memory() ? most_for_integrated_gpu(host_.size()) : SIZE_MAX;
    const std::size_t bytes = std::min(less_headroom(gpu.free_bytes), gpu_limit_.value_or(by_default));
    budgets.gpus.push_back(
        {gpu, std::invoke(bytes_of, gpus_.try_emplace(name, name + "'s memory", bytes).first->second)});
  }
  return budgets;
}

std::vector<MemoryManager::Claim> MemoryManager::claims_of(const Placement& placement) {
  std::vector<Claim> claims;
  const auto take = [&](Budget& budget, std::size_t bytes, std::string_view purpose) {
    claims.push_back({&budget, bytes, purpose});
  };
  for (const Placement::Part& part : placement.parts) {
    Budget& own = part.is_on_gpu() ? gpus_.at(name_of(part.device)) : host_;
    if (integrated_.contains(name_of(part.device))) take(host_, shared_host_bytes(part, host_.size()), "the GPU");
    take(own, part.step_bytes, "the buffers of a step (--max-num-seqs, --prefill-step-size)");
    take(own, part.pool_bytes, "the cache (--cache-memory, --max-context)");
    take(own, part.weights.gpu, "the weights");
    for (Budget* budget : {&host_, &host_weights_}) take(*budget, part.host_bytes, "the weights");
  }
  take(host_, placement.host_cache_bytes, "--host-cache-memory");
  return claims;
}

bool MemoryManager::is_crowded(const Placement& placement) {
  std::map<const Budget*, std::size_t> totals;
  for (const Claim& claim : claims_of(placement)) totals[claim.budget] += claim.bytes;
  return std::ranges::all_of(totals, [](const auto& total) { return total.second <= total.first->size(); }) &&
         std::ranges::any_of(totals, [](const auto& total) { return total.second > total.first->left(); });
}

std::vector<Budget::Reservation> MemoryManager::reserve(const Placement& placement) {
  std::ranges::for_each(placement.parts, require_room_for_unstreamable);
  std::vector<Budget::Reservation> held;
  for (const auto& [budget, bytes, purpose] : claims_of(placement)) held.push_back(budget->reserve(bytes, purpose));
  return held;
}

}  // namespace quire
