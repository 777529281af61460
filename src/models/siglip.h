#pragma once

#include "models/vision_transformer.h"

namespace quire {

/// SigLIP: an encoder of square tiles, with a learned position for each patch.
struct Siglip {
  /// A family's defaults, until they are read over.
  int patch = 0;
  int hidden = 0;
  int heads = 0;
  int tile = 224;

  /// All of the encoder but its features. Checkpoints put one of `prefixes` before its tensors' names.
  VisionTransformer read(const Config& config, std::vector<std::string> prefixes);

  PatchPositions positions() const { return {PatchPositions::Kind::grid, tile / patch}; }

  /// What the encoder gives for each patch.
  static BufferId output(const Tower& tower) { return tower.norm("post_layernorm", tower.hidden); }
};

}  // namespace quire
