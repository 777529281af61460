#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "executor/hidden_states.h"
#include "executor/host_inputs.h"
#include "sampling/reply_sampler.h"

namespace quire {

/// Runs planned steps on a backend. Each is a `forward`, a `sample` and a `wait`, and the next step's `forward` may
/// come before that `wait`. All three throw as the backend's do. One thread uses it at a time.
class Executor {
 public:
  struct Setup {
    KvLayout layout;
    Capacity capacity;
    KvBound bound;
    SuppressedTokens suppressed;
  };

  /// `backend` has the model's weights. `threads` must outlive the executor.
  Executor(std::unique_ptr<Backend> backend, LoadedModel model, Setup setup, ThreadPool& threads);

  Backend& backend() const { return *backend_; }

  /// A step that `feeds_draft` must be the only one in flight.
  void forward(const Batch& batch, std::span<const int> long_rows, bool feeds_draft);

  /// Makes the grammar masks on all threads, while the device is at the forward pass, and then starts its sampler.
  /// `samplers` has one for each of the batch's entries, or null for a sequence that has ended or draws nothing.
  void sample(const Batch& batch, std::span<ReplySampler* const> samplers);

  /// The oldest step's result, which its samplers must accept before the next `sample`; or nothing after `longest`.
  std::optional<StepResult> wait(Duration longest) { return backend_->wait(longest); }

  /// For a model that pools, once its only step in flight has its result: the last hidden states of an entry's output
  /// rows, as [rows][`padded_width`].
  std::span<const float> last_states(const Batch& batch, const BatchEntry& entry) const;

  /// With no step in flight: runs one pass of the draft to its end. An MTP layer takes the hidden states of the last
  /// step that fed it.
  StepResult draft(const Batch& batch, std::span<const int> long_rows, const SampleBatch& samples);

 private:
  struct Task {
    ReplySampler* sampler;
    ReplySampler::Rows rows;
  };

  void load_state(SequenceSlot slot, ReplySampler& sampler);

  std::unique_ptr<Backend> backend_;
  ThreadPool& threads_;
  HostInputs inputs_;
  std::optional<HiddenStates> hidden_;  ///< For an MTP layer.
  std::size_t output_stride_;
  Mapping last_states_;  ///< For a model that pools.
  HostRows pooled_rows_;
  std::size_t mask_words_;
  Mapping masks_;                            ///< Touched only as far as grammars have needed.
  std::vector<const ReplySampler*> loaded_;  ///< [slots]: whose state each had last.
  SampleBatch sample_batch_;
  std::vector<Task> tasks_;  ///< [entries of `sample_batch_`]
};

}  // namespace quire
