#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pool.h"
#include "backend/cpu/rows.h"

namespace quire::cpu {

/// The operations on recurrent state. A task takes one piece of one sequence's state through all of its rows, so a
/// long prompt and a single token run the same code.
class Recurrence {
 public:
  struct DeltaInputs {
    Rows queries;
    Rows keys;
    Rows values;
    Rows times;
    Rows strengths;
    const float* rates = nullptr;
    const float* time_bias = nullptr;
  };

  struct ScanInputs {
    Rows queries;
    Rows keys;
    Rows values;
    Rows times;
    const float* rates = nullptr;
    const float* time_bias = nullptr;
    const float* skips = nullptr;
  };

  Recurrence(const Kernels& kernels, ThreadPool& threads, const Pool& pool)
      : kernels_(kernels), threads_(threads), pool_(pool) {}

  void convolve(const Batch& batch, const op::Convolve& operation, const Rows& in, std::span<const float> weights,
                const float* bias, const Rows& out);
  void delta_rule(const Batch& batch, const op::DeltaRule& operation, const DeltaInputs& inputs, const Rows& out);
  void selective_scan(const Batch& batch, const op::SelectiveScan& operation, const ScanInputs& inputs,
                      const Rows& out);

 private:
  /// Calls `body(piece, run, states)` for each run of each piece of a state.
  template <typename Body>
  void for_each_run(const Batch& batch, int state, int pieces, const Body& body);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const Pool& pool_;
  std::vector<float> decays_;
  std::vector<float> strengths_;
};

}  // namespace quire::cpu
