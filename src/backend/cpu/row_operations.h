#pragma once

#include <span>

#include "backend/cpu/buffers.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

namespace quire::cpu {

/// Calls `body(row, its values)` for each row, as light work.
template <typename Body>
void for_each_row(ThreadPool& threads, const Rows& out, const Body& body) {
  threads.for_each(out.count, out.grain(), [&](int row) { body(row, out[row]); });
}

/// Runs, in one step, the operations that need no matrix and no cache.
class RowOperations {
 public:
  RowOperations(const Kernels& kernels, ThreadPool& threads, const Buffers& buffers,
                std::span<const std::span<const float>> vectors, const Step& step)
      : kernels_(kernels), threads_(threads), buffers_(buffers), vectors_(vectors), step_(step) {}

  void run(const op::Norm& norm) const;
  void run(const op::LayerNorm& norm) const;
  void run(const op::Gather& gather) const;
  void run(const op::Multiply& multiply) const;
  void run(const op::Activate& activate) const;
  void run(const op::Scale& scale) const;
  void run(const op::SoftCap& cap) const;
  void run(const op::Clamp& clamp) const;
  void run(const op::Standardize& standardize) const;
  void run(const op::Add& add) const;
  void run(const op::Rotate& rotate) const;
  void run(const op::MergePatches& merge) const;
  void run(const op::PoolPatches& pool) const;
  void run(const op::SelectOutputs& select) const;

 private:
  Rows rows(BufferId id) const { return buffers_.of_step(step_, id); }
  Rows rows(const ColumnSlice& slice) const { return buffers_.of_step(step_, slice); }
  std::span<const float> vector(VectorId id) const { return vectors_[id.value()]; }

  const Kernels& kernels_;
  ThreadPool& threads_;
  const Buffers& buffers_;
  std::span<const std::span<const float>> vectors_;
  const Step& step_;
};

template <typename Kind>
concept RowOperation = requires(const RowOperations& rows, const Kind& operation) { rows.run(operation); };

}  // namespace quire::cpu
