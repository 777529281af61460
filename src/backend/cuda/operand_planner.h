#pragma once

#include <optional>
#include <span>
#include <unordered_set>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/operands.h"

namespace quire::cuda {

/// Where a product finds its activations in the forms that its matrices multiply, and how they get there.
class OperandSource {
 public:
  bool is_needed() const { return bytes_ > 0; }

  /// Quantises `in`, unless an earlier command has.
  Operands prepare(const Recording& step, const ProductInput& in) const;

  /// The same, for any number of products that follow: gives a source that has nothing left to do.
  OperandSource prepared(const Recording& step, const ProductInput& in) const;

  /// For a kernel that quantises `in` itself.
  Quantizing quantizing(const Recording& step, const ProductInput& in) const;

 private:
  friend class OperandPlanner;

  Scratch scratch_;
  std::size_t code_bytes_ = 0;  ///< The halves follow.
  std::size_t bytes_ = 0;
  Prefetch prefetch_;
  bool is_ready_ = false;
};

/// Sees to it that a buffer is quantised once for all the products that read it in a row, and in only the forms that
/// they need. One piece of memory holds the latest such buffer.
class OperandPlanner {
 public:
  explicit OperandPlanner(CompileContext& context) : context_(context), shared_(context.workspace.reserve()) {}

  /// For the MatMul, GatedMatMul or Experts that is being compiled.
  OperandSource shared_input(BufferId buffer);

  /// For the operation that is being compiled, which writes `buffer`: a source that it must then fill, if products are
  /// to read that next.
  std::optional<OperandSource> shared_output(BufferId buffer);

  /// For so many rows or heads, which only the command that is being compiled reads.
  OperandSource own_input(std::span<const MatrixId> matrices, std::size_t runs, int columns);

 private:
  OperandSource sized_for(std::span<const MatrixId> matrices, std::size_t runs, int columns) const;

  /// Gives the shared memory to `buffer`, for those of `operations` that read it before it changes.
  void share(BufferId buffer, std::span<const Operation> operations);

  CompileContext& context_;
  Scratch shared_;
  OperandSource latest_;
  std::unordered_set<const Operation*> served_;  ///< The products that read the latest.
};

}  // namespace quire::cuda
