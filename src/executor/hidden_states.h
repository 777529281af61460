#pragma once

#include <array>
#include <span>

#include "backend/capacity.h"
#include "base/memory.h"

namespace quire {

/// Carries hidden states through the host: from the model to its MTP layer, and from that layer to its next pass.
class HiddenStates {
 public:
  HiddenStates(const Program& program, const Capacity& capacity);

  /// For a step of the model. Its rows last until the next such step.
  std::span<const HostRows> from_model(const Batch& batch);

  // For a pass of the MTP layer, in this order. `keep` comes after the pass has finished.
  std::span<const HostRows> to_draft(const Batch& batch);
  std::span<const HostRows> from_draft(const Batch& batch);
  void keep(const Batch& batch);

 private:
  /// Rows of a buffer.
  struct Copy {
    Mapping memory;
    std::array<HostRows, 1> rows;

    std::span<const HostRows> first(std::size_t floats);
  };

  std::span<float> row(const Mapping& rows, int index) const { return {rows.as<float>() + index * stride_, stride_}; }

  std::size_t stride_;
  Copy model_;
  Copy inputs_;
  Copy outputs_;
  Mapping last_;  ///< [slots]
};

}  // namespace quire
