#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "backend/cuda/step_inputs.h"

namespace quire::cuda {

/// The graphs of the shapes of step that were used last. A capture costs several steps' launches, so a shape gets one
/// only when it comes a second time.
class GraphCache {
 public:
  static constexpr std::size_t kMostShapes = 128;

  explicit GraphCache(Device& device) : device_(device) { shapes_.reserve(kMostShapes); }

  /// Null if the step must make its own launches. They may depend on nothing but its batch's arrays and rotations.
  const Graph* find(const StepArrays& arrays, const std::function<void()>& launches);

 private:
  struct Shape {
    BatchArrays batch;
    std::vector<const float*> rotations;
    Graph graph;
    std::uint64_t last_use = 0;
  };

  Device& device_;
  std::vector<Shape> shapes_;
  std::uint64_t uses_ = 0;
};

}  // namespace quire::cuda
