#pragma once

#include <optional>
#include <unordered_set>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/product_plan.h"

namespace quire::cuda {

/// Compiles the operations that read matrices. Activations are quantised once for all the products that read them.
class ProductCompiler {
 public:
  explicit ProductCompiler(CompileContext& context) : context_(context), shared_(context.workspace.reserve()) {}

  /// Takes a Norm of whole rows that products read, and quantises its result in the same kernel.
  std::optional<Fused> fuse();

  Command compile(const op::Embed& embed);
  Command compile(const op::AddBlend& blend);
  Command compile(const op::MatMul& product);
  Command compile(const op::GatedMatMul& product);
  Command compile(const op::HeadMatMul& product);
  Command compile(const op::Experts& experts);

 private:
  /// Memory for some rows' Operands.
  struct OperandRoom {
    OperandRoom(OperandNeeds wanted, std::size_t runs, int columns);
    Operands in(const Recording& step) const;

    OperandNeeds needs;
    std::size_t code_bytes = 0;
    std::size_t bytes = 0;
    Scratch scratch;
  };

  /// A product's input, which it must quantise first unless an earlier command has.
  struct Input {
    Operands prepare(const Recording& step, const ProductInput& values, int rows) const;

    OperandRoom room;
    bool is_ready = false;
  };

  /// Chooses the shared memory's next contents: `buffer`, for the products from `position` on that can read them.
  const OperandRoom& share(BufferId buffer, std::size_t position);
  Input shared_input(BufferId buffer);
  Input own_input(OperandNeeds needs, std::size_t runs, int columns);

  Command compile_product(const ProductPlan::Matrices& matrices, ColumnSlice in, BufferId out);

  CompileContext& context_;
  Scratch shared_;
  OperandRoom shared_room_{{}, 0, 0};
  std::unordered_set<const Operation*> served_;  ///< The products whose input it holds.
};

}  // namespace quire::cuda
