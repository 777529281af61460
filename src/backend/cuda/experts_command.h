#pragma once

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/product_plan.h"

namespace quire::cuda {

/// Routes rows, groups them by expert, multiplies and sums. Unless the host keeps the experts, it has no part in this,
/// and the launches and their grids depend only on the number of rows.
class ExpertsCommand {
 public:
  /// `experts` must outlive it.
  ExpertsCommand(CompileContext& context, OperandPlanner& operands, const op::Experts& experts);

  void operator()(const Recording& step) const;

 private:
  using Expert = op::Experts::Expert;

  const op::Experts& experts_;
  HybridExperts* hybrid_;  ///< Null if all the experts lie on the device.
  ProductPlan up_;
  ProductPlan down_;
  OperandSource up_operands_;
  OperandSource down_operands_;
  const float* bias_ = nullptr;
  const float* scales_ = nullptr;

  // As Reordering::orders, or null.
  const float* const* in_orders_;
  const float* const* inner_orders_;

  // Each has an element, or a row, for each visit.
  Scratch chosen_;
  Scratch weights_;
  Scratch order_;
  Scratch jobs_;
  Scratch reordered_;
  Scratch inner_;
  Scratch results_;
};

}  // namespace quire::cuda
