#include "backend/cuda/graph_cache.h"

#include <algorithm>

namespace quire::cuda {

GraphCache::Shape* GraphCache::find(const StepArrays& arrays) {
  const auto known = std::ranges::find_if(
      shapes_, [&](const Shape& shape) { return shape.batch == arrays.batch && shape.rotations == arrays.rotations; });
  if (known == shapes_.end()) {
    Shape& shape = shapes_.size() < kMostShapes ? shapes_.emplace_back()
                                                : *std::ranges::min_element(shapes_, {}, &Shape::last_use);
    shape = {arrays.batch, arrays.rotations, {}, ++uses_};
    return nullptr;
  }
  known->last_use = ++uses_;
  return &*known;
}

bool GraphCache::replay(std::span<const CompiledCommand> commands, const Recording& step) {
  Shape* shape = find(step.arrays);
  if (shape == nullptr) return false;
  for (std::size_t number = 0; !commands.empty();) {
    if (commands.front().needs_host) {
      commands.front().run(step);
      commands = commands.subspan(1);
      continue;
    }
    const std::span run(commands.begin(), std::ranges::find_if(commands, &CompiledCommand::needs_host));
    const auto launches = [&] {
      for (const CompiledCommand& command : run) command.run(step);
    };
    if (number == shape->graphs.size()) shape->graphs.emplace_back();
    Graph& graph = shape->graphs[number++];
    if (!graph) graph = device_.capture(launches);
    graph ? device_.launch(graph) : launches();
    commands = commands.subspan(run.size());
  }
  return true;
}

}  // namespace quire::cuda
