#pragma once

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/recurrence.h"

namespace quire::cuda {

/// Compiles the recurrent layers.
class StateCompiler {
 public:
  explicit StateCompiler(CompileContext& context) : context_(context) {}

  Command compile(const op::Convolve& convolve) const;

  /// These throw Error(bad_setting) for keys that are too wide.
  Command compile(const op::DeltaRule& rule) const;
  Command compile(const op::SelectiveScan& scan) const;

 private:
  StatePieces pieces(int state) const;

  CompileContext& context_;
};

}  // namespace quire::cuda
