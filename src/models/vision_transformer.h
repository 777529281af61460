#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/tower.h"

namespace quire {

inline constexpr int kWidestEncoder = 1 << 14;
inline constexpr int kLargestPatch = 64;
inline constexpr int kLargestMerge = 16;

/// An encoder of images: layers of attention among a tile's patches, each with an MLP.
struct VisionTransformer {
  /// Modules; those of a layer are relative to it.
  struct Names {
    std::vector<std::string> prefixes;  ///< The ones that checkpoints put before all of these.
    std::string patches;
    std::string positions;
    std::string patch_norm;  ///< Empty for none.
    std::string layers;
    std::string first_norm;
    std::string second_norm;
    std::array<std::string, 3> inputs;  ///< Queries, keys and values.
    std::string fused_inputs;           ///< One module with all three, for checkpoints that lack those.
    std::string output;
    std::string gate;
    std::string up;
    std::string down;
  };

  /// Makes one set of features from the residual stream after a layer, or with -1 before any.
  struct FeatureHead {
    int layer = 0;
    std::function<void(const Tower&, BufferId features)> record;
  };

  Names names;
  int hidden = 0;
  int intermediate = 0;
  int layer_count = 0;
  int heads = 0;
  int head_dim = 0;
  int frames = 1;  ///< The patch embedding is for so many frames of a video. An image is repeated to fill them.
  NormKind norms = NormKind::layer;
  double epsilon = 1e-6;
  Activation activation = Activation::gelu_tanh;
  bool gated = false;  ///< The MLP.
  bool patch_bias = true;
  bool layer_bias = true;
  bool rotary_pairs_adjacent_in_gguf = false;  ///< Queries and keys follow that convention of the text model's.
  std::optional<Rope> rope;
  std::vector<int> unwindowed_layers;  ///< If `Vision::window` is set, all others attend within windows.

  /// If set, these take the place of the usual convolution with positions, and of the usual layer.
  std::function<void(const Tower&)> embed;
  std::function<void(const Tower& layer)> layer;

  int feature_width = 0;
  std::vector<FeatureHead> feature_heads;  ///< In the order of their sets.

  /// Reads `hidden_act` over the activation, and divides the width among the heads.
  void finish_reading(const Config& config);

  /// `vision` has all but its features and stages.
  Encoder describe(Vision vision) const;
};

Activation read_activation(const Config& config, std::string_view key, Activation usual);

/// A rope for patches. The first half of a head's pairs turns with one axis of a Place and the rest with the other.
struct AxialRope {
  double theta = 10000;
  int head_dim = 0;
  std::array<int, 2> axes{1, 2};

  /// The axes take the frequencies of a whole head by turns, rather than both having those of half a head.
  bool alternating = false;

  /// With the config's own theta, if it has one.
  Rope read(const Config& config) const;
};

}  // namespace quire
