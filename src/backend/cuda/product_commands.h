#pragma once

#include "backend/cuda/compile_context.h"

namespace quire::cuda {

/// Compiles the operations that read matrices.
class ProductCompiler {
 public:
  explicit ProductCompiler(CompileContext& context) : context_(context) {}

  Command compile(const op::Embed& embed);

 private:
  CompileContext& context_;
};

}  // namespace quire::cuda
