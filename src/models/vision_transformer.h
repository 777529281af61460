#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/recorder.h"

namespace quire {

inline constexpr int kWidestEncoder = 1 << 14;
inline constexpr int kLargestPatch = 64;
inline constexpr int kLargestMerge = 16;

/// The parts that an encoder's feature heads are built from. Tensor names are relative to `prefix`.
struct Tower {
  Recorder& recorder;
  std::string prefix;
  BufferId hidden;  ///< The residual stream, with a row for each patch.
  int token_patches = 0;
  float epsilon = 0;

  Projection linear(const std::string& module, int rows, int columns, bool bias = true) const;

  /// A layer norm of the patches, or of merged ones.
  BufferId norm(const std::string& module, BufferId in) const;
  BufferId merge(BufferId patches) const;

  /// Writes to `out`, or adds there if that is the residual stream.
  void project(const std::string& module, BufferId in, BufferId out, bool bias = true) const;
};

/// An encoder of images: layers of attention among all of a tile's patches, each with an MLP.
struct VisionTransformer {
  /// Modules; those of a layer are relative to it.
  struct Names {
    std::vector<std::string> prefixes;  ///< The ones that checkpoints put before all of these.
    std::string patches;
    std::string positions;
    std::string layers;
    std::string first_norm;
    std::string second_norm;
    std::vector<std::string> inputs;  ///< Queries, keys and values; or one module with all three.
    std::string output;
    std::string fc1;
    std::string fc2;
  };

  /// Makes one set of features from the residual stream after a layer.
  struct FeatureHead {
    int layer = 0;
    std::function<void(const Tower&, BufferId features)> record;
  };

  Names names;
  int hidden = 0;
  int intermediate = 0;
  int layer_count = 0;
  int heads = 0;
  int frames = 1;  ///< The patch embedding is for so many frames of a video. An image is repeated to fill them.
  int table_side = 0;
  double epsilon = 1e-6;
  Activation activation = Activation::gelu_tanh;
  std::optional<Rope> rope;

  int feature_width = 0;
  std::vector<FeatureHead> feature_heads;  ///< In the order of their sets.

  /// Reads `hidden_act`, and checks the heads.
  void finish_reading(const Config& config);

  /// `vision` has all but its features and stages.
  Encoder describe(Vision vision) const;
};

}  // namespace quire
