// Qwen's encoders take an image at its own size, and turn their heads by row and by column. In Qwen2.5-VL's, most
// layers attend within windows. Qwen3-VL takes features from some inner layers too, for the text model's first to add.

#include <cmath>

#include "base/log.h"
#include "models/config_values.h"
#include "models/families.h"
#include "models/recipe.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

/// A norm, before or after a token's patches are merged, and an MLP.
struct Merger {
  std::string module;
  bool merges_first = false;
  std::string norm = "norm";
  std::string up = "linear_fc1";
  std::string down = "linear_fc2";

  void operator()(const Tower& tower, BufferId features) const {
    const Tower own = tower.within(module);
    const BufferId merged =
        merges_first ? own.norm(norm, own.merge(own.hidden)) : own.merge(own.norm(norm, own.hidden));
    const BufferId inner = own.recorder.buffer("inner", own.width(merged), Buffer::Rows::merged);
    own.project(up, merged, inner);
    own.recorder.add(op::Activate{inner, Activation::gelu});
    own.project(down, inner, features);
  }
};

std::optional<Config> fitting_vision_config(const Config& config, int hidden) {
  std::optional<Config> own = config.section("vision_config");
  const int width = own ? own->get("out_hidden_size", 3584) : hidden;
  if (width == hidden) return own;
  log::warning("images are off: the encoder's out_hidden_size is {}, but the text model's width is {}", width, hidden);
  config.ignore({"vision_config"});
  return std::nullopt;
}

/// What the versions share, read over one's own defaults.
VisionTransformer read_qwen_blocks(const Config& own, VisionTransformer shape) {
  VisionTransformer::Names& names = shape.names;
  names.prefixes = {"model.visual.", "vision_tower.", "visual."};
  names.patches = "patch_embed.proj";
  names.layers = "blocks";
  names.first_norm = "norm1";
  names.second_norm = "norm2";
  names.inputs = {"attn.q", "attn.k", "attn.v"};
  names.fused_inputs = "attn.qkv";
  names.output = "attn.proj";
  shape.hidden = read_size(own, "hidden_size", shape.hidden, kWidestEncoder);
  shape.intermediate = read_size(own, "intermediate_size", shape.intermediate);
  shape.layer_count = read_size(own, "depth", shape.layer_count, kMostLayers);
  shape.heads = read_size(own, "num_heads", 16);
  shape.frames = read_size(own, "temporal_patch_size", 2, 16);
  shape.finish_reading(own);
  shape.rope = AxialRope{.head_dim = shape.head_dim}.read(own);
  return shape;
}

}  // namespace

std::optional<Encoder> qwen2_5_encoder(const Config& config, int hidden) {
  const std::optional<Config> own = fitting_vision_config(config, hidden);
  if (!own) return std::nullopt;
  VisionTransformer shape =
      read_qwen_blocks(*own, {.names = {.gate = "mlp.gate_proj", .up = "mlp.up_proj", .down = "mlp.down_proj"},
                              .hidden = 3584,
                              .intermediate = 3420,
                              .layer_count = 32,
                              .norms = NormKind::rms,
                              .activation = Activation::silu,
                              .gated = true,
                              .patch_bias = false,
                              .unwindowed_layers = own->get<std::vector<int>>("fullatt_block_indexes", {7, 15, 23, 31}),
                              .feature_width = hidden});
  shape.feature_heads = {{shape.layer_count - 1, Merger{"merger", false, "ln_q", "mlp.0", "mlp.2"}}};

  const int patch = read_size(*own, "patch_size", 14, kLargestPatch);
  const int merge = read_size(*own, "spatial_merge_size", 2, kLargestMerge);
  const int window = read_size(*own, "window_size", 112, 1 << 14) / merge / patch;
  if (window == 0) own->reject("window_size", fmt::format("must be at least a token's {} pixels", merge * patch));
  return shape.describe(
      {.recipe = {.sizing = NativeSizing{patch * merge, 56 * 56, 28 * 28 << 14}, .normalization = kClipNormalization},
       .patch = patch,
       .merge = merge,
       .token = config.get("image_token_id", 151655),
       .grid_positions = true,
       .window = window});
}

std::optional<Encoder> qwen_encoder(const Config& config, int hidden, TokenId usual_token) {
  const std::optional<Config> own = fitting_vision_config(config, hidden);
  if (!own) return std::nullopt;
  VisionTransformer shape =
      read_qwen_blocks(*own, {.names = {.positions = "pos_embed", .up = "mlp.linear_fc1", .down = "mlp.linear_fc2"},
                              .hidden = 1152,
                              .intermediate = 4304,
                              .layer_count = 27,
                              .feature_width = hidden});
  shape.feature_heads = {{shape.layer_count - 1, Merger{"merger"}}};
  if (config.get<std::string>("model_type").starts_with("qwen3_vl")) {
    for (const int layer : own->get<std::vector<int>>("deepstack_visual_indexes", {8, 16, 24})) {
      if (layer < 0 || layer >= shape.layer_count) continue;
      const std::string module = fmt::format("deepstack_merger_list.{}", shape.feature_heads.size() - 1);
      shape.feature_heads.push_back({layer, Merger{module, true}});
    }
  }

  const int patch = read_size(*own, "patch_size", 16, kLargestPatch);
  const int merge = read_size(*own, "spatial_merge_size", 2, kLargestMerge);
  const auto side = static_cast<int>(std::sqrt(read_size(*own, "num_position_embeddings", 2304)));
  return shape.describe({.recipe = {NativeSizing{patch * merge, 1 << 16, 1 << 24}},
                         .patch = patch,
                         .merge = merge,
                         .token = config.get("image_token_id", usual_token),
                         .grid_positions = true,
                         .positions = {PatchPositions::Kind::grid, side}});
}

}  // namespace quire::families
