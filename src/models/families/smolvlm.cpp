// SmolVLM and Idefics3: a SigLIP encoder for square tiles, before a plain text model.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

Encoder read_encoder(const Config& config, const Config& own, int hidden) {
  const int tile = read_size(own, "image_size", 224, 1 << 12);
  const int patch = read_size(own, "patch_size", 32, std::min(tile, kLargestPatch));
  const int merge = read_size(config, "scale_factor", 2, kLargestMerge);
  if (tile / patch % merge != 0)
    config.reject("scale_factor", fmt::format("does not divide a tile's {} patches", tile / patch));

  VisionTransformer tower{.names = {.prefixes = {"model.", ""},
                                    .patches = "vision_model.embeddings.patch_embedding",
                                    .positions = "vision_model.embeddings.position_embedding",
                                    .layers = "vision_model.encoder.layers",
                                    .first_norm = "layer_norm1",
                                    .second_norm = "layer_norm2",
                                    .inputs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                    .output = "self_attn.out_proj",
                                    .fc1 = "mlp.fc1",
                                    .fc2 = "mlp.fc2"},
                          .hidden = read_size(own, "hidden_size", 1152, kWidestEncoder),
                          .intermediate = read_size(own, "intermediate_size", 3072),
                          .layer_count = read_size(own, "num_hidden_layers", 12, kMostLayers),
                          .heads = read_size(own, "num_attention_heads", 16),
                          .table_side = tile / patch,
                          .epsilon = read_positive(own, "layer_norm_eps", 1e-6),
                          .feature_width = hidden};
  tower.finish_reading(own);
  tower.feature_heads.push_back({tower.layer_count - 1, [](const Tower& last, BufferId features) {
                                   const BufferId merged =
                                       last.merge(last.norm("vision_model.post_layernorm", last.hidden));
                                   last.project("connector.modality_projection.proj", merged, features, false);
                                 }});
  return tower.describe({.recipe = {TiledSizing{tile, 4 * tile}, ResamplingFilter::lanczos},
                         .patch = patch,
                         .merge = merge,
                         .token = config.get("image_token_id", 128257)});
}

}  // namespace

Model smolvlm(const Config& config) {
  const Config text = text_config(config);
  const auto type = text.get<std::string>("model_type", "llama");
  if (type != "llama") text.reject("model_type", fmt::format("is '{}', but must be llama", type));
  Decoder decoder = read_llama(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", decoder.tied_embeddings);
  Model model = stack(decoder, pre_norm_layer);
  if (const std::optional<Config> own = config.section("vision_config")) {
    model.encoder = read_encoder(config, *own, decoder.hidden);
  }
  return model;
}

}  // namespace quire::families
