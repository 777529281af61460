#pragma once

#include <optional>
#include <span>
#include <vector>

#include "spec/step.h"

namespace quire {

/// What the host gives an encoder for the patches of one piece. Its memory grows to the largest piece.
class PatchInputs {
 public:
  PatchInputs(Vision vision, int table_side) : vision_(std::move(vision)), table_side_(table_side) {}

  void fill(const std::optional<EncoderPiece>& piece);

  /// Each patch's row and column in its tile.
  std::span<const Place> places() const { return places_; }

  /// These two are filled for the first stage alone.
  float* pixels() { return pixels_.data(); }
  std::span<const RowBlend> blends() const { return blends_; }

 private:
  Vision vision_;
  int table_side_;
  std::vector<Place> places_;
  std::vector<float> pixels_;
  std::vector<RowBlend> blends_;
};

}  // namespace quire
