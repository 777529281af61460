#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "backend/cuda/expert_slots.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

/// Shares out each layer's visits between the GPU and the CPU, which work at once. An expert is multiplied in its slot
/// if it has one; or else on the CPU; or, for many tokens, in a spare slot. Its rows have the same bits in any case.
class HybridExperts {
 public:
  /// A layer of a step, on the device, once the launches that route it are on the steps' stream.
  struct Routed {
    const int* experts = nullptr;  ///< [visits]
    Rows in;
    Rows results;  ///< A row for each visit.

    /// Launches the products of those experts that have a place.
    std::function<void(const ExpertPlace* places)> multiply;
  };

  /// After the weights, and before the program is compiled. It prepares `host`, and fills the slots if they are small.
  HybridExperts(Device& device, Staging& staging, Weights& weights, cpu::HostExperts& host, ExpertLayout layout,
                const CudaOptions& options);

  /// Puts all on the steps' stream that fills the results, and waits once, for the routing. Throws Error(io).
  void run(const op::Experts& operation, const Routed& routed);

  /// After each step's last launch: lets a few experts move up beside the next.
  void end_step() { slots_.move_up(); }

  /// As a Backend's.
  bool load_more() { return slots_.move_up() || host_.load_more(); }
  WeightUsage usage() const;

 private:
  /// Lists the experts that have no slot, for the CPU or to be streamed.
  void share_out(int layer, std::span<const int> chosen);
  void run_on_cpu(int layer, std::span<const int> chosen, const Routed& routed);

  Device& device_;
  cpu::HostExperts& host_;
  ExpertLayout layout_;
  std::vector<op::Experts> host_layers_;  ///< With the host's ids.

  Memory chosen_;  ///< The first three are pinned.
  Memory inputs_;
  Memory results_;
  Memory sent_results_;
  Event routed_;
  ExpertSlots slots_;

  // Of the layer that runs.
  std::vector<int> streamed_;
  std::vector<cpu::HostExperts::Visits> on_cpu_;
  std::vector<int> tokens_;     ///< [experts]
  std::vector<int> next_rows_;  ///< [experts]: among the CPU's results, or -1.
  std::vector<int> sources_;    ///< [the CPU's results]

  std::uint64_t sent_at_start_ = 0;
  std::atomic<std::uint64_t> found_in_slots_ = 0;
  std::atomic<std::uint64_t> streamed_from_memory_ = 0;
  std::atomic<std::uint64_t> streamed_from_files_ = 0;
};

}  // namespace quire::cuda
