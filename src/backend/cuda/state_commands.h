#pragma once

#include "backend/cuda/compile_context.h"

namespace quire::cuda {

/// Compiles the recurrent layers.
class StateCompiler {
 public:
  explicit StateCompiler(CompileContext& context) : context_(context) {}

 private:
  CompileContext& context_;
};

}  // namespace quire::cuda
