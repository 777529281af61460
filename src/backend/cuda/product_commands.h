#pragma once

#include <optional>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/operand_planner.h"
#include "backend/cuda/product_plan.h"

namespace quire::cuda {

/// Compiles the operations that read matrices.
class ProductCompiler {
 public:
  explicit ProductCompiler(CompileContext& context) : context_(context), operands_(context) {}

  /// Takes a Norm of whole rows that products read, and quantises its result in the same kernel.
  std::optional<Fused> fuse();

  Command compile(const op::Embed& embed);
  Command compile(const op::AddBlend& blend);
  Command compile(const op::MatMul& product);
  Command compile(const op::GatedMatMul& product);
  Command compile(const op::HeadMatMul& product);
  Command compile(const op::Experts& experts);

 private:
  Command compile_product(const ProductPlan::Matrices& matrices, ColumnSlice in, const OperandSource& operands,
                          BufferId out);

  CompileContext& context_;
  OperandPlanner operands_;
};

}  // namespace quire::cuda
