#pragma once

#include <span>
#include <vector>

#include "backend/capacity.h"
#include "backend/cuda/sampler_states.h"
#include "backend/cuda/staging.h"

namespace quire::cuda {

/// The last operation of a step, with what it keeps on the device for each sequence slot. It works on the steps'
/// stream, with one copy each way, and gives the CPU's bits.
class Sampler {
 public:
  /// All that it will take of the device's memory.
  static std::size_t device_bytes(int vocabulary, const Capacity& capacity);

  /// It is used once `staging` has finished. `last_tokens` has a zero for each slot.
  Sampler(Device& device, Staging& staging, Rows logits, int* last_tokens, const Capacity& capacity,
          const SuppressedTokens& suppressed);

  /// The step before may not have been waited for.
  void load(SequenceSlot slot, const SamplerState& state) { states_.load(slot, state); }

  /// The step before has been waited for.
  void sample(const SampleBatch& batch);

  /// Once the stream has done all that `sample` gave it. They last until the next `sample`.
  std::span<const SampledRow> results();

 private:
  /// The size of each part of its memory.
  struct Sizes {
    Sizes(int vocabulary, const Capacity& capacity);

    int chunks;
    int workspaces;
    std::size_t mask_bytes;
    std::size_t input_bytes;
    std::size_t output_bytes;
    std::size_t maxima_bytes;
    std::size_t chunk_list_bytes;  ///< Of all workspaces, as is the next.
    std::size_t token_list_bytes;
  };

  /// Null for no tokens.
  const std::uint64_t* upload_suppressed(Staging& staging, std::span<const TokenId> tokens, int place);

  void list_jobs(const SampleBatch& batch, const SampleEntry& entry);
  void send_inputs(const SampleBatch& batch);

  Device& device_;
  Sizes sizes_;
  SamplerStates states_;
  Memory suppressed_;
  Memory maxima_;
  Memory weights_;
  Memory likeliest_;
  Memory likeliest_chunks_;
  Memory inputs_;  ///< The jobs, the requests and the masks.
  Memory host_inputs_;
  Memory outputs_;  ///< The scores, and then the tokens.
  Memory host_outputs_;
  SampleArguments arguments_;

  // These have room for the most from the start.
  std::vector<SampleJob> jobs_;
  std::vector<ScoreRequest> requests_;
  std::vector<int> masks_;  ///< Those of the batch that jobs name.
  std::vector<SampledRow> results_;
};

}  // namespace quire::cuda
