#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/sampler.h"
#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

/// Each sequence slot's SamplerState, on the device.
class SamplerStates {
 public:
  static std::size_t device_bytes(int vocabulary, int slots);

  SamplerStates(Device& device, int vocabulary, int slots);

  const SamplerWords& words() const { return words_; }
  std::int32_t* data() const { return states_.as<std::int32_t>(); }

  /// In the order of the steps' stream. It sends only the words that are not 0, and waits only if the loads that the
  /// device has yet to take add up to more than the largest possible one.
  void load(SequenceSlot slot, const SamplerState& state);

 private:
  /// Pinned memory for edits on their way.
  struct Outbox {
    Memory memory;
    Event sent;
    std::size_t used = 0;
  };

  void list_biases(std::span<const TokenBias> biases);
  void list_marks(const SamplerState& state);
  Outbox& outbox_with_room(std::size_t bytes);

  Device& device_;
  SamplerWords words_;
  Memory states_;  ///< [slots][words]
  Memory sent_edits_;
  std::array<Outbox, 2> outboxes_;
  std::size_t turn_ = 0;

  // These have room for the most from the start.
  std::vector<std::int32_t> marks_;  ///< [vocabulary]. Zeros, except while a state is listed.
  std::vector<int> bias_order_;
  std::vector<IndexPair> edits_;
};

}  // namespace quire::cuda
