#pragma once

#include <span>

#include "backend/capacity.h"
#include "backend/cuda/kernels/step.h"
#include "backend/cuda/staging.h"
#include "base/error.h"

namespace quire::cuda {

/// The last operation of a step, with what it keeps on the device for each sequence slot. It works on the steps'
/// stream.
class Sampler {
 public:
  /// All that it will take of the device's memory.
  static std::size_t device_bytes(int /*vocabulary*/, const Capacity& /*capacity*/) { return 0; }

  /// It is used once `staging` has finished. `last_tokens` has a zero for each slot.
  Sampler(Device& /*device*/, Staging& /*staging*/, Rows /*logits*/, int* /*last_tokens*/, const Capacity& /*capacity*/,
          const SuppressedTokens& /*suppressed*/) {}

  /// The step before may not have been waited for.
  void load(SequenceSlot /*slot*/, const SamplerState& /*state*/) {}

  /// The step before has been waited for.
  void sample(const SampleBatch& batch) {
    if (!batch.entries.empty()) fail(ErrorKind::bad_setting, "CUDA has no sampler");
  }

  /// Once the stream has done all that `sample` gave it. They last until the next `sample`.
  std::span<const SampledRow> results() { return {}; }
};

}  // namespace quire::cuda
