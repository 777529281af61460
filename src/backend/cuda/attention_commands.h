#pragma once

#include "backend/cuda/compile_context.h"

namespace quire::cuda {

/// Compiles the operations that write or read pages.
class AttentionCompiler {
 public:
  explicit AttentionCompiler(CompileContext& context) : context_(context) {}

 private:
  CompileContext& context_;
};

}  // namespace quire::cuda
