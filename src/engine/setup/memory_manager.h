#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/setup/placement.h"

namespace quire {

/// Bytes of one memory that may be taken. It only counts: whoever has reserved them allocates them.
class Budget {
  struct GiveBack {
    std::size_t bytes = 0;
    void operator()(Budget* budget) const { budget->left_ += bytes; }
  };

 public:
  /// Gives its bytes back when it is destroyed. The budget must outlive it.
  using Reservation = std::unique_ptr<Budget, GiveBack>;

  Budget(std::string name, std::size_t bytes) : name_(std::move(name)), size_(bytes), left_(bytes) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  std::size_t size() const { return size_; }
  std::size_t left() const { return left_; }

  /// Throws Error(bad_setting), naming the purpose and both sizes.
  Reservation reserve(std::size_t bytes, std::string_view purpose);

 private:
  std::string name_;
  std::size_t size_;
  std::size_t left_;
};

/// What a part on an integrated GPU takes of the host's budget. That is at most two thirds, as is such a GPU's default
/// budget. If --gpu-memory allows more, the rest is taken to be memory that the firmware has set aside.
std::size_t shared_host_bytes(const Placement::Part& part, std::size_t host_budget);

/// Owns the host's budget and each GPU's, for all that is placed through it. A budget is what was free when the memory
/// was first seen, less some headroom, and no more than its flag. One thread uses it and its reservations at a time.
class MemoryManager {
 public:
  MemoryManager(const EngineOptions& options, std::size_t free_host_bytes);

  /// The budgets of the host and of these GPUs; and what no reservation holds of them.
  Budgets whole(std::span<const Gpu> gpus) { return measure(gpus, &Budget::size); }
  Budgets left(std::span<const Gpu> gpus) { return measure(gpus, &Budget::left); }

  /// Whether it is only other reservations that leave no room for this one.
  bool is_crowded(const Placement& placement);

  /// For the weights, the steps' buffers, the pool and the host tier: all or nothing. Its GPUs have been given to
  /// `whole` or `left`. Throws Error(bad_setting).
  std::vector<Budget::Reservation> reserve(const Placement& placement);

 private:
  struct Claim {
    Budget* budget;
    std::size_t bytes;
    std::string_view purpose;
  };

  Budgets measure(std::span<const Gpu> gpus, std::size_t (Budget::*bytes_of)() const);
  std::vector<Claim> claims_of(const Placement& placement);

  std::optional<std::size_t> gpu_limit_;
  Budget host_;
  Budget host_weights_;  ///< Weights draw on both.
  std::map<std::string, Budget> gpus_;
  std::set<std::string> integrated_;  ///< Those of the GPUs that draw on the host's budget too.
};

}  // namespace quire
