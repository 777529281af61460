#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/capacity.h"
#include "backend/cpu/rows.h"
#include "base/thread_pool.h"
#include "spec/sampling.h"

namespace quire::cpu {

/// The last operation of a step, with what it keeps for each sequence slot. Entries are shared among the threads.
class Sampler {
 public:
  Sampler(ThreadPool& threads, int vocabulary, const Capacity& capacity, SuppressedTokens suppressed);

  void load(SequenceSlot slot, const SamplerState& state);

  /// The result has a row for each of `logits`, and lasts until the next call.
  std::span<const SampledRow> sample(const SampleBatch& batch, const Rows& logits);

  TokenId last_token(SequenceSlot slot) const { return sequences_[slot.value()].last_token; }

 private:
  struct TokenCount {
    TokenId token = 0;
    int count = 0;  ///< In the reply; 0 for a token that is only in the prompt.
  };

  struct Sequence {
    std::vector<TokenBias> bias;
    std::vector<TokenCount> counts;  ///< In the order of their tokens.
    std::vector<TokenId> stops;
    TokenId last_token = 0;

    void count(TokenId token);
  };

  /// One thread's. None outgrows the vocabulary.
  struct alignas(128) Scratch {
    std::vector<float> adjusted;
    std::vector<float> weights;
    std::vector<float> heavy;
    std::vector<TokenId> likeliest;
  };

  void sample_entry(const SampleBatch& batch, const SampleEntry& entry, const Rows& logits, Scratch& scratch);

  /// The logits after bias, penalties, suppression, bans and the mask: `logits` itself if none applies.
  std::span<const float> adjust(const SampleBatch& batch, const SampleEntry& entry, const SampleRow& row,
                                std::span<const float> logits, std::vector<float>& adjusted) const;

  static TokenId draw(std::span<const float> logits, float highest, const SamplerSettings& settings, double uniform,
                      Scratch& scratch);

  /// Fills in the scores of a row whose token and highest logit are set.
  static void score(std::span<const float> logits, std::span<TokenLogit> top, Scratch& scratch, SampledRow& result);

  ThreadPool& threads_;
  SuppressedTokens suppressed_;
  int most_counts_;
  std::vector<int> tallies_;                                   ///< [vocabulary], while a state is loaded.
  std::vector<Sequence> sequences_;                            ///< [sequence slots]
  std::vector<Scratch> scratch_;                               ///< [threads]
  std::vector<SampledRow> results_;                            ///< [outputs]
  std::vector<std::array<TokenLogit, kMaxTopLogprobs>> tops_;  ///< [outputs]
};

}  // namespace quire::cpu
