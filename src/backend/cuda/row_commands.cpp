#include "backend/cuda/row_commands.h"

#include "base/error.h"

namespace quire::cuda {

Command RowCompiler::compile_saves() {
  return [](const Recording&) { fail(ErrorKind::bad_setting, "CUDA has no kernel that saves features"); };
}

}  // namespace quire::cuda
