#pragma once

#include <functional>

#include "backend/cuda/step_inputs.h"
#include "backend/cuda/workspace.h"

namespace quire::cuda {

/// What a command knows of the step that it launches kernels for.
class Recording {
 public:
  Recording(const Program& program, const Workspace& workspace, const Batch& batch, const StepArrays& step_arrays,
            Stream steps)
      : stream(steps), arrays(step_arrays), program_(program), workspace_(workspace), batch_(batch) {}

  /// Those that the step works on. There may be none.
  Rows rows(BufferId buffer) const {
    Rows all = workspace_.whole(buffer);
    if (program_.encoder && buffer == program_.encoder->pixels) all.data = arrays.pixels;
    const auto [first, count] = step_rows(program_, program_.buffers[buffer.value()], batch_);
    return {all[first], count, all.width, all.stride};
  }

  Rows rows(const ColumnSlice& slice) const {
    const Rows all = rows(slice.buffer);
    return {all.data + slice.offset, all.count, slice.width, all.stride};
  }

  template <typename T>
  T* at(Scratch scratch) const {
    return reinterpret_cast<T*>(workspace_.address(scratch));
  }

  Stream stream;
  const StepArrays& arrays;

 private:
  const Program& program_;
  const Workspace& workspace_;
  const Batch& batch_;
};

/// Launches kernels, and does nothing else: a step that replays a graph does not call it. It allocates nothing.
using Command = std::function<void(const Recording&)>;

struct CompiledCommand {
  Command run;
  bool attends = false;     ///< Its time grows with the number of keys.
  bool needs_host = false;  ///< It also waits and computes, so no graph holds it, and every step calls it.
};

}  // namespace quire::cuda
