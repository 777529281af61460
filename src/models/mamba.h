#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "models/layers.h"

namespace quire {

/// A Mamba-2 mixer: a projection, a short convolution, the selective scan, a gated norm and another projection.
struct Mamba {
  static constexpr int kMostStateDim = 1024;

  /// What a family's config calls some keys.
  struct Keys {
    std::string_view groups;
    std::string_view activation;
    std::string_view step_limit = "time_step_limit";
  };

  int heads = 0;
  int head_dim = 0;
  int state_dim = 0;
  int groups = 1;  ///< Runs of heads that share B and C, and that are normalised together.
  int taps = 0;
  bool convolution_bias = true;
  bool projection_bias = false;

  Activation activation = Activation::silu;  ///< After the convolution.
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();

  /// Checks the groups, and reads the activation and the limits of the time step.
  void finish_reading(const Config& config, const Keys& keys);

  int width() const { return heads * head_dim; }
  LayerMemory memory() const;

  /// `module` is such as "mixer.". Writes the result to `out`, or adds it there if `out` is the residual stream.
  void record(const Layer& layer, const std::string& module, BufferId in, BufferId out) const;
};

}  // namespace quire
