#pragma once

#include <optional>
#include <vector>

#include "models/model.h"
#include "spec/step.h"

namespace quire {

/// What the host works out for a forward pass, the same for every backend: rotary sines and cosines, learned
/// positions, and the inputs of an image encoder. Its memory grows to the largest step.
class HostInputs {
 public:
  HostInputs(const LoadedModel& model, KvBound bound);

  /// Valid until the next call. `long_rows` are those that take LongRoPE's long factors, in order.
  Step fill(const Batch& batch, std::span<const int> long_rows);

 private:
  void fill_positions(const Batch& batch, const LearnedPositions& learned);
  void fill_patches(const EncoderPiece& piece);
  void fill_rotations(const Batch& batch, std::span<const int> long_rows);

  std::vector<RotaryTable> tables_;
  KvBound bound_;
  Vision vision_;
  std::optional<LearnedPositions> learned_;
  std::vector<float> added_;  ///< What `learned_` adds to each row.
  HostRows received_;
  std::vector<std::vector<float>> rotations_;  ///< [tables]
  std::vector<Place> places_;                  ///< Each patch's row and column in its tile.
  std::vector<TokenRange> windows_;            ///< [patches]

  // For the encoder's first stage alone.
  std::vector<float> pixels_;
  std::vector<RowBlend> blends_;
};

}  // namespace quire
