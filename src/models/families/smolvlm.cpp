// SmolVLM and Idefics3: a SigLIP encoder for square tiles, before a plain text model.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"
#include "models/siglip.h"

namespace quire::families {
namespace {

void record_connector(const Tower& tower, BufferId features) {
  tower.beside("connector").project("modality_projection.proj", tower.merge(Siglip::output(tower)), features, false);
}

Encoder read_encoder(const Config& config, const Config& own, int hidden) {
  Siglip siglip{.patch = 32, .hidden = 1152, .heads = 16};
  VisionTransformer shape = siglip.read(own, {"model.vision_model.", "vision_model."});
  const int merge = read_size(config, "scale_factor", 2, kLargestMerge);
  if (const int side = siglip.positions().side; side % merge != 0) {
    config.reject("scale_factor", fmt::format("does not divide a tile's {} patches", side));
  }
  shape.feature_width = hidden;
  shape.feature_heads = {{shape.layer_count - 1, record_connector}};
  return shape.describe({.recipe = {TiledSizing{siglip.tile, 4 * siglip.tile}, ResamplingFilter::lanczos},
                         .patch = siglip.patch,
                         .merge = merge,
                         .token = config.get("image_token_id", 128257),
                         .positions = siglip.positions()});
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
