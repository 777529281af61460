#pragma once

#include <cstddef>
#include <span>

#include "backend/cuda/recording.h"
#include "backend/cuda/weights.h"
#include "quire/options.h"

namespace quire::cuda {

class HybridExperts;

/// What the compilers of all operations share. It and they outlive their commands. The pool and the workspace have no
/// memory until all has been compiled, so only commands may ask for their addresses.
struct CompileContext {
  const Program& program;
  const Capacity& capacity;
  const DeviceFacts& device;
  Numerics numerics;
  Weights& weights;
  const PagedPool& pool;
  Workspace& workspace;
  HybridExperts* hybrid = nullptr;  ///< For experts that the host keeps.

  /// The list that is being compiled, which is the program's or a stage's, and the operation's place in it.
  std::span<const Operation> operations;
  std::size_t position = 0;

  /// What one token reads of the matrices that have been compiled.
  std::size_t token_weight_bytes = 0;

  /// The operation so many places after this one, or before it, if it is of that kind.
  template <typename Kind>
  const Kind* peek(int distance) const {
    const std::size_t place = position + distance;
    return place < operations.size() ? std::get_if<Kind>(&operations[place]) : nullptr;
  }

  ColumnSlice whole(BufferId buffer) const { return {buffer, 0, program.buffers[buffer.value()].width}; }
};

/// One command for some consecutive operations.
struct Fused {
  Command command;
  int operations = 0;
};

}  // namespace quire::cuda
