#pragma once

#include <optional>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/rows.h"

namespace quire::cuda {

/// Compiles the operations that work on one row at a time.
class RowCompiler {
 public:
  explicit RowCompiler(CompileContext& context) : context_(context) {}

  /// Takes every Norm and LayerNorm, with the operations after it that the same launch can do.
  std::optional<Fused> fuse() const;

  Command compile(const op::LowRank& update) const;
  Command compile(const op::Gather& gather) const;
  static Command compile(const op::Multiply& multiply);
  static Command compile(const op::Activate& activate);
  static Command compile(const op::Scale& scale);
  static Command compile(const op::SoftCap& cap);
  static Command compile(const op::Clamp& clamp);
  Command compile(const op::Standardize& standardize) const;
  static Command compile(const op::Add& add);
  static Command compile(const op::Rotate& rotate);
  static Command compile(const op::SelectOutputs& select);
  static Command compile(const op::MergePatches& merge);
  static Command compile(const op::PoolPatches& pool);
  Command compile(const op::TakeFeatures& take) const;

  /// Copies the encoder's features to the pages that a step names.
  Command compile_saves() const;

 private:
  std::span<const BufferId> feature_buffers() const;
  FeatureSet feature_set(int index) const;

  CompileContext& context_;
};

}  // namespace quire::cuda
