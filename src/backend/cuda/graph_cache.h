#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/recording.h"

namespace quire::cuda {

/// The graphs of the shapes of step that were used last. A capture costs several steps' launches, so a shape gets
/// graphs only when it comes a second time. It has one for each run of commands between those that need the host.
class GraphCache {
 public:
  static constexpr std::size_t kMostShapes = 128;

  explicit GraphCache(Device& device) : device_(device) { shapes_.reserve(kMostShapes); }

  /// Runs the commands, which are the same in each call; or gives false if the step's shape is new. Their launches may
  /// depend on nothing but its batch's arrays and rotations.
  bool replay(std::span<const CompiledCommand> commands, const Recording& step);

 private:
  struct Shape {
    BatchArrays batch;
    std::vector<const float*> rotations;
    std::vector<Graph> graphs;
    std::uint64_t last_use = 0;
  };

  /// Null for one that is new.
  Shape* find(const StepArrays& arrays);

  Device& device_;
  std::vector<Shape> shapes_;
  std::uint64_t uses_ = 0;
};

}  // namespace quire::cuda
