#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "chat/generation.h"
#include "engine/engine.h"

namespace quire {

/// The texts of one API request on their way through a model that pools. Only enough of them to fill its steps are in
/// the engine at a time, so a large request leaves room in the queue. Destroying it cancels them.
class PooledBatch {
 public:
  /// Throws as Engine::submit does. `wake` is called, on any thread, when `poll` may get further.
  PooledBatch(Engine& engine, std::vector<EngineRequest> requests, std::function<void()> wake);

  /// Gives whether all are done, without waiting. Throws Error if one has failed.
  bool poll();

  /// An embedding or a logit for each text, in order.
  std::vector<std::vector<float>> take_outputs() { return std::move(outputs_); }

  const Usage& usage() const { return usage_; }

 private:
  void submit_more();

  Engine& engine_;
  std::vector<EngineRequest> requests_;
  std::function<void()> wake_;
  std::size_t submitted_ = 0;
  std::vector<std::pair<std::size_t, Stream>> open_;
  std::vector<std::vector<float>> outputs_;
  Usage usage_;
};

}  // namespace quire
