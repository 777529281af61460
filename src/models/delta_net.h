#pragma once

#include "models/layers.h"

namespace quire {

/// A gated delta net: projections, a short convolution, the delta rule, a gated norm and another projection.
struct DeltaNet {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;

  /// The inputs come from `in_proj_qkvz` and `in_proj_ba`, which have all the rows of one key head together.
  bool fused = false;

  static DeltaNet read(const Config& config);

  int key_width() const { return key_heads * key_dim; }
  int value_width() const { return value_heads * value_dim; }
  int mixed_width() const { return 2 * key_width() + value_width(); }
  LayerMemory memory() const;

  /// Adds the result to the residual stream.
  void record(const Layer& layer, BufferId in) const;
};

}  // namespace quire
