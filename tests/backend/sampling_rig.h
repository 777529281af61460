#pragma once

#include <numeric>

#include "backend/rig.h"

namespace quire::testing {

/// A backend whose logits for a token are that row of a table.
class SamplingRig : public Rig {
 public:
  /// One entry of a step. Its slot is its place in the step, unless it names one.
  struct Sequence {
    SamplerSettings settings;
    std::vector<SampleRow> rows{1};
    std::vector<TokenId> tokens{0};     ///< For each row.
    std::optional<SamplerState> state;  ///< Loaded in this step.
    bool has_state = state.has_value();
    std::optional<int> logprobs;
    std::optional<int> slot;
  };

  SamplingRig(const std::string& device, const Table& table, SuppressedTokens suppressed = {}, int slots = 100)
      : Rig(device, 4 << 20) {
    const BufferId all = input(table);
    const BufferId selected = buffer(whole(all).width, Buffer::Rows::outputs);
    add(op::SelectOutputs{all, selected});
    prepare(selected, one_small_head(), {1, slots, slots, kMostTokens, 0, slots}, std::move(suppressed));
  }

  /// Gives each sequence's rows, whose `top` lasts until the next step.
  std::vector<std::vector<SampledRow>> sample(const std::vector<Sequence>& sequences,
                                              std::span<const std::uint64_t> masks = {}) {
    Batch batch;
    SampleBatch sampling{.masks = masks};
    for (const Sequence& sequence : sequences) {
      const SequenceSlot slot(sequence.slot.value_or(static_cast<int>(batch.entries.size())));
      const int rows = static_cast<int>(sequence.rows.size());
      batch.entries.push_back({{TokenIndex(0), TokenIndex(rows)}, batch.rows(), slot});
      sampling.entries.push_back({slot, batch.rows(), rows, sequence.settings, sequence.has_state, sequence.logprobs});
      batch.tokens.insert(batch.tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
      sampling.rows.insert(sampling.rows.end(), sequence.rows.begin(), sequence.rows.end());
    }
    batch.output_rows.resize(batch.rows());
    std::iota(batch.output_rows.begin(), batch.output_rows.end(), 0);

    backend->forward({batch});
    for (std::size_t at = 0; at < sequences.size(); ++at) {
      if (sequences[at].state) backend->load_sampler(batch.entries[at].slot, *sequences[at].state);
    }
    backend->sample(sampling);
    const StepResult result = wait();
    std::vector<std::vector<SampledRow>> results;
    for (const SampleEntry& entry : sampling.entries) {
      const std::span<const SampledRow> own = result.rows.subspan(entry.first_output, entry.rows);
      results.emplace_back(own.begin(), own.end());
    }
    return results;
  }

  TokenId draw(const Sequence& sequence, std::span<const std::uint64_t> mask = {}) {
    return sample({sequence}, mask).front().front().token;
  }
};

}  // namespace quire::testing
