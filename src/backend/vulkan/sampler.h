#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/capacity.h"
#include "backend/vulkan/recording.h"
#include "backend/vulkan/scatter.h"
#include "spec/sampling.h"

namespace quire::vulkan {

/// The last operation of a step, with what it keeps on the device for each sequence slot. It has submissions of its
/// own, so the host can make a step's masks while the device runs its forward pass.
class Sampler {
 public:
  /// All that it will take of the device's memory.
  static std::size_t device_bytes(int vocabulary, const Capacity& capacity);

  /// It may be used once `staging` has finished.
  Sampler(Device& device, Staging& staging, Pipelines& pipelines, Rows logits, const Capacity& capacity,
          const SuppressedTokens& suppressed);

  /// [sequence slots]
  VkDeviceAddress last_tokens() const { return last_tokens_.whole().address; }

  /// Waits for the device only if the states that one step loads add up to more than the largest possible one.
  void load(SequenceSlot slot, const SamplerState& state);

  /// Submits the batch, after any loads. The last one's results must have been read.
  void sample(const SampleBatch& batch);

  /// Once the batch has retired. They last until the next `sample`.
  std::span<const SampledRow> results();

 private:
  // As sample.comp and logprobs.comp have them.

  struct Entry {
    VkDeviceAddress state = 0;
    SequenceSlot slot;
    int first_output = 0;
    int rows = 0;
    float inverse_temperature = 0;
    int top_k = 0;
    std::uint32_t top_p = 0;
    float min_p = 0;
    float repetition_penalty = 0;
    float presence_penalty = 0;
    float frequency_penalty = 0;
  };

  struct Row {
    enum Flag : std::uint32_t { draws = 1, starts_reply = 2, bans_stops = 4 };

    std::uint32_t flags = 0;
    TokenId next = 0;
    int mask = 0;
    std::uint32_t random = 0;
  };

  struct ScoreRequest {
    int output = 0;
    int top = 0;
  };

  struct Score {
    std::uint64_t mass = 0;
    float logit = 0;
    float highest = 0;
    std::array<TokenLogit, kMaxTopLogprobs> top;
  };

  /// The size of each part of its memory.
  struct Sizes {
    Sizes(int vocabulary, const Capacity& capacity);

    std::size_t state_words;
    std::size_t batch_bytes;  ///< Of a submission's room, what loads must leave free.
    std::size_t submission_bytes;
    std::size_t token_bytes;
    std::size_t score_bytes;
  };

  /// The submission that is being recorded, which is begun if none is.
  Submission& open();
  void submit();

  /// Leaves in `edits_` the words of a state that are not 0.
  void list_edits(const SamplerState& state);

  Entry describe(const SampleEntry& entry) const;

  /// Fills `entries_`, `rows_` and `requests_`, and adds the masks that the rows name. Gives the first one's address.
  VkDeviceAddress list_rows(const SampleBatch& batch, Submission& submission);

  Device& device_;
  const Pipelines& pipelines_;
  Rows logits_;
  Sizes sizes_;
  Scatter scatter_;
  VkPipeline sample_kernel_;
  VkPipeline logprobs_kernel_;

  BlockPool states_;  ///< [sequence slots]
  Allocation last_tokens_;
  Allocation suppressed_;
  Allocation tokens_;
  Allocation scores_;
  Allocation host_tokens_;
  Allocation host_scores_;
  std::array<Submission, 2> submissions_;
  std::size_t submitted_ = 0;
  bool is_open_ = false;

  // These have room for the most from the start.
  std::vector<std::int32_t> state_;  ///< Zeros, except while one is listed.
  std::vector<TableEdit> edits_;
  std::vector<Entry> entries_;
  std::vector<Row> rows_;
  std::vector<ScoreRequest> requests_;
  std::vector<SampledRow> results_;
};

}  // namespace quire::vulkan
