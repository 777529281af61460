#include "executor/hidden_states.h"

#include <algorithm>

namespace quire {

HiddenStates::HiddenStates(const Program& program, const Capacity& capacity)
    : stride_(padded_width(program.buffers[program.mtp->of_model.value()].width)) {
  const auto room_for = [&](int rows) { return Mapping::anonymous(sizeof(float) * stride_ * rows); };
  model_ = {room_for(capacity.rows), {{{program.mtp->of_model}}}};
  inputs_ = {room_for(capacity.rows), {{{program.mtp->input}}}};
  outputs_ = {room_for(capacity.sequences), {{{program.mtp->output}}}};
  last_ = room_for(capacity.sequences);
}

std::span<const HostRows> HiddenStates::Copy::first(std::size_t floats) {
  rows.front().floats = {memory.as<float>(), floats};
  return std::span(rows).first(floats == 0 ? 0 : 1);
}

std::span<const HostRows> HiddenStates::from_model(const Batch& batch) {
  return model_.first(batch.rows() * stride_);
}

std::span<const HostRows> HiddenStates::to_draft(const Batch& batch) {
  for (const BatchEntry& entry : batch.entries) {
    for (int at = entry.first_row; at < entry.first_row + entry.tokens.size(); ++at) {
      const int source = batch.hidden_rows[at];
      const std::span<float> input = row(inputs_.memory, at);
      if (source == kNoHidden) {
        std::ranges::fill(input, 0.0F);
      } else {
        std::ranges::copy(source == kLastDrafted ? row(last_, entry.slot.value()) : row(model_.memory, source),
                          input.begin());
      }
    }
  }
  return inputs_.first(batch.rows() * stride_);
}

std::span<const HostRows> HiddenStates::from_draft(const Batch& batch) {
  return outputs_.first(batch.output_rows.size() * stride_);
}

void HiddenStates::keep(const Batch& batch) {
  for (int output = 0; output < std::ssize(batch.output_rows); ++output) {
    const SequenceSlot slot = batch.entry_of(batch.output_rows[output]).slot;
    std::ranges::copy(row(outputs_.memory, output), row(last_, slot.value()).begin());
  }
}

}  // namespace quire
