#pragma once

#include "backend/cuda/compile_context.h"

namespace quire::cuda {

/// Compiles the operations that work on one row at a time.
class RowCompiler {
 public:
  explicit RowCompiler(CompileContext& context) : context_(context) {}

  /// Copies the encoder's features to the pages that a step names.
  Command compile_saves();

 private:
  CompileContext& context_;
};

}  // namespace quire::cuda
