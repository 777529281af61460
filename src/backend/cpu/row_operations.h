#pragma once

#include <optional>
#include <span>

#include "backend/cpu/attention.h"
#include "backend/cpu/buffers.h"
#include "backend/cpu/kernels.h"

namespace quire::cpu {

/// Runs, in one step, the operations that make each row by themselves and need no matrix. Consecutive ones form a
/// chain, which one task takes a row through, so that the threads meet only after all of them.
class RowOperations {
 public:
  struct Chain {
    std::span<const Operation> operations;
    int rows = 0;
    int columns = 0;  ///< That its operations write, in all.
  };

  RowOperations(const Kernels& kernels, const Buffers& buffers, std::span<const std::span<const float>> vectors,
                const Attention& attention, const Step& step)
      : kernels_(kernels), buffers_(buffers), vectors_(vectors), attention_(attention), step_(step) {}

  /// The longest that `operations` start with. It may be empty.
  Chain chain(std::span<const Operation> operations) const;

  /// Any thread may call it.
  void run(const Chain& chain, int row) const;

  void run(const op::Norm& norm, int row) const;
  void run(const op::LayerNorm& norm, int row) const;
  void run(const op::Gather& gather, int row) const;
  void run(const op::Multiply& multiply, int row) const;
  void run(const op::Activate& activate, int row) const;
  void run(const op::Scale& scale, int row) const;
  void run(const op::SoftCap& cap, int row) const;
  void run(const op::Clamp& clamp, int row) const;
  void run(const op::Standardize& standardize, int row) const;
  void run(const op::Add& add, int row) const;
  void run(const op::Rotate& rotate, int row) const;
  void run(const op::StoreKv& store, int row) const;
  void run(const op::MergePatches& merge, int row) const;
  void run(const op::PoolPatches& pool, int row) const;
  void run(const op::SelectOutputs& select, int row) const;

 private:
  /// None for an operation of another kind.
  std::optional<Rows> rows_of(const Operation& operation) const;

  Rows rows(BufferId id) const { return buffers_.of_step(step_, id); }
  Rows rows(const ColumnSlice& slice) const { return buffers_.of_step(step_, slice); }
  std::span<const float> vector(VectorId id) const { return vectors_[id.value()]; }

  const Kernels& kernels_;
  const Buffers& buffers_;
  std::span<const std::span<const float>> vectors_;
  const Attention& attention_;
  const Step& step_;
};

template <typename Kind>
concept RowOperation = requires(const RowOperations& rows, const Kind& operation) { rows.run(operation, 0); };

}  // namespace quire::cpu
