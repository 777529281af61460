// The encoder of Qwen3-VL and Qwen3.5. It takes an image at its own size, and turns its heads by row and by column.
// Qwen3-VL also takes features from some inner layers, for the text model's first layers to add.

#include <cmath>

#include "base/log.h"
#include "models/config_values.h"
#include "models/families.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

Rope read_axial_rope(const Config& config, int head_dim) {
  if (head_dim % 4 != 0) config.reject("num_heads", "must give heads whose size is a multiple of 4");
  const std::optional<Config> parameters = rope_section(config);
  const double theta = parameters ? read_positive(*parameters, "rope_theta", 10000) : 10000;
  Rope rope;
  for (const int axis : {1, 2}) {
    for (const double frequency : Rope::read(std::nullopt, {theta, head_dim / 2}).frequencies) {
      rope.frequencies.push_back(frequency);
      rope.axes.push_back(axis);
    }
  }
  return rope;
}

VisionTransformer::FeatureHead merger(int layer, const std::string& module, bool merges_first) {
  return {layer, [=](const Tower& tower, BufferId features) {
            const BufferId merged = merges_first ? tower.norm(module + "norm", tower.merge(tower.hidden))
                                                 : tower.merge(tower.norm(module + "norm", tower.hidden));
            const BufferId inner =
                tower.recorder.buffer("inner", tower.recorder.whole(merged).width, Buffer::Rows::merged);
            tower.project(module + "linear_fc1", merged, inner);
            tower.recorder.add(op::Activate{inner, Activation::gelu});
            tower.project(module + "linear_fc2", inner, features);
          }};
}

}  // namespace

std::optional<Encoder> qwen_encoder(const Config& config, int hidden, TokenId usual_token) {
  const std::optional<Config> section = config.section("vision_config");
  if (!section) return std::nullopt;
  const Config& own = *section;
  if (const int width = own.get("out_hidden_size", 3584); width != hidden) {
    log::warning("images are off: the encoder's out_hidden_size is {}, but the text model's width is {}", width,
                 hidden);
    config.ignore({"vision_config"});
    return std::nullopt;
  }
  VisionTransformer tower{.names = {.prefixes = {"model.visual.", "vision_tower.", "visual."},
                                    .patches = "patch_embed.proj",
                                    .positions = "pos_embed",
                                    .layers = "blocks",
                                    .first_norm = "norm1",
                                    .second_norm = "norm2",
                                    .inputs = {"attn.qkv"},
                                    .output = "attn.proj",
                                    .fc1 = "mlp.linear_fc1",
                                    .fc2 = "mlp.linear_fc2"},
                          .hidden = read_size(own, "hidden_size", 1152, kWidestEncoder),
                          .intermediate = read_size(own, "intermediate_size", 4304),
                          .layer_count = read_size(own, "depth", 27, kMostLayers),
                          .heads = read_size(own, "num_heads", 16),
                          .frames = read_size(own, "temporal_patch_size", 2, 16),
                          .table_side = static_cast<int>(std::sqrt(read_size(own, "num_position_embeddings", 2304))),
                          .feature_width = hidden};
  tower.finish_reading(own);
  tower.rope = read_axial_rope(own, tower.hidden / tower.heads);
  tower.feature_heads = {merger(tower.layer_count - 1, "merger.", false)};
  if (config.get<std::string>("model_type") == "qwen3_vl") {
    for (const int layer : own.get<std::vector<int>>("deepstack_visual_indexes", {8, 16, 24})) {
      if (layer < 0 || layer >= tower.layer_count) continue;
      tower.feature_heads.push_back(
          merger(layer, fmt::format("deepstack_merger_list.{}.", tower.feature_heads.size() - 1), true));
    }
  }

  const int patch = read_size(own, "patch_size", 16, kLargestPatch);
  const int merge = read_size(own, "spatial_merge_size", 2, kLargestMerge);
  return tower.describe({.recipe = {NativeSizing{patch * merge, 1 << 16, 1 << 24}},
                         .patch = patch,
                         .merge = merge,
                         .token = config.get("image_token_id", usual_token),
                         .grid_positions = true});
}

}  // namespace quire::families
