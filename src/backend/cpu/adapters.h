#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "base/thread_pool.h"
#include "spec/step.h"

namespace quire::cpu {

/// Runs op::LowRank. The rows of one adapter are updated together, so a step reads each adapter's weights once.
class Adapters {
 public:
  struct Update {
    std::span<const float> weights;  ///< From `pack_low_rank`.
    Rows in;
    Rows out;
  };

  Adapters(const Kernels& kernels, ThreadPool& threads) : kernels_(kernels), threads_(threads) {}

  /// Before each step.
  void group_rows(const Batch& batch);

  /// An update's `out` may overlap another's, as the rows of fused matrices do.
  void run(std::span<const Update> updates);

 private:
  struct Group {
    int adapter = 0;
    std::size_t first = 0;  ///< In `rows_`.
    std::size_t count = 0;
  };

  const Kernels& kernels_;
  ThreadPool& threads_;
  std::vector<const BatchEntry*> entries_;
  std::vector<int> rows_;
  std::vector<Group> groups_;
};

}  // namespace quire::cpu
