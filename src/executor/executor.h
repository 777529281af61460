#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/memory.h"
#include "executor/host_inputs.h"
#include "models/model.h"

namespace quire {

/// Runs batches on a backend, one at a time. It owns what a step needs beside its batch: pixels, rotations and
/// logits.
class Executor {
 public:
  Executor(std::unique_ptr<Backend> backend, LoadedModel model, const KvLayout& layout, const Capacity& capacity,
           KvBound bound);

  Backend& backend() const { return *backend_; }

  /// The batch must stay as it is until `finish` has returned. All three throw as Backend's do.
  void start(const Batch& batch);
  bool has_retired(Duration longest) { return backend_->has_retired(fence_, longest); }
  StepTiming finish() { return backend_->wait(fence_); }

  /// Of the last batch, for one of its output rows.
  std::span<const float> logits(std::size_t output) const {
    return {logits_.as<float>() + output * padded_width(vocabulary_), static_cast<std::size_t>(vocabulary_)};
  }

 private:
  void fill_rotations(const Batch& batch);

  std::unique_ptr<Backend> backend_;
  std::vector<RotaryTable> tables_;
  KvBound bound_;
  int vocabulary_;
  std::vector<std::vector<float>> rotations_;
  Mapping logits_;
  PatchInputs patches_;
  std::optional<Step> step_;
  Fence fence_;
};

}  // namespace quire
