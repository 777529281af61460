#include "models/siglip.h"

#include "models/config_values.h"

namespace quire {

VisionTransformer Siglip::read(const Config& config, std::vector<std::string> prefixes) {
  tile = read_size(config, "image_size", tile, 1 << 12);
  patch = read_size(config, "patch_size", patch, std::min(tile, kLargestPatch));
  hidden = read_size(config, "hidden_size", hidden, kWidestEncoder);
  heads = read_size(config, "num_attention_heads", heads);
  VisionTransformer shape{.names = {.prefixes = std::move(prefixes),
                                    .patches = "embeddings.patch_embedding",
                                    .positions = "embeddings.position_embedding",
                                    .layers = "encoder.layers",
                                    .first_norm = "layer_norm1",
                                    .second_norm = "layer_norm2",
                                    .inputs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                    .output = "self_attn.out_proj",
                                    .up = "mlp.fc1",
                                    .down = "mlp.fc2"},
                          .hidden = hidden,
                          .intermediate = read_size(config, "intermediate_size", 3072),
                          .layer_count = read_size(config, "num_hidden_layers", 12, kMostLayers),
                          .heads = heads,
                          .epsilon = read_positive(config, "layer_norm_eps", 1e-6)};
  shape.finish_reading(config);
  return shape;
}

}  // namespace quire
