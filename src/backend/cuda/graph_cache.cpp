#include "backend/cuda/graph_cache.h"

#include <algorithm>

namespace quire::cuda {

const Graph* GraphCache::find(const StepArrays& arrays, const std::function<void()>& launches) {
  const auto known = std::ranges::find_if(
      shapes_, [&](const Shape& shape) { return shape.batch == arrays.batch && shape.rotations == arrays.rotations; });
  if (known == shapes_.end()) {
    Shape& shape = shapes_.size() < kMostShapes ? shapes_.emplace_back()
                                                : *std::ranges::min_element(shapes_, {}, &Shape::last_use);
    shape = {arrays.batch, arrays.rotations, nullptr, ++uses_};
    return nullptr;
  }
  known->last_use = ++uses_;
  if (!known->graph) known->graph = device_.capture(launches);
  return known->graph ? &known->graph : nullptr;
}

}  // namespace quire::cuda
