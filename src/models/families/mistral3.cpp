// Mistral Small 3.1 and later: Pixtral's encoder before a Mistral or Ministral 3 text model. It takes an image at its
// own size, and in the prompt a token of text ends each row.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"
#include "models/recipe.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

struct PixtralProjector {
  Activation activation = Activation::gelu;
  bool bias = false;
  float epsilon = 0;

  void operator()(const Tower& tower, BufferId features) const {
    Recorder& recorder = tower.recorder;
    Tower own = tower.beside("multi_modal_projector");
    own.epsilon = epsilon;
    const BufferId merged = own.merge(own.norm("norm", own.hidden));
    const BufferId by_channel = recorder.buffer("by channel", own.width(merged), Buffer::Rows::merged);
    own.transpose(merged, own.program.token_patches, by_channel);
    const BufferId token = recorder.buffer("token", own.width(own.hidden), Buffer::Rows::merged);
    own.project("patch_merger.merging_layer", by_channel, token, false);

    const BufferId inner = recorder.buffer("inner", own.width(features), Buffer::Rows::merged);
    own.project("linear_1", token, inner, bias);
    recorder.add(op::Activate{inner, activation});
    own.project("linear_2", inner, features, bias);
  }
};

/// How many of the encoder's layers come before the features.
int read_feature_depth(const Config& config, int layers) {
  const auto chosen = config.get<std::vector<int>>("vision_feature_layer", {-1});
  if (chosen.size() != 1 || chosen.front() == 0 || chosen.front() < -layers || chosen.front() > layers) {
    config.reject("vision_feature_layer", fmt::format("must name one of the encoder's {} layers", layers));
  }
  return chosen.front() < 0 ? layers + 1 + chosen.front() : chosen.front();
}

Encoder read_pixtral(const Config& config, const Config& own, const Decoder& decoder) {
  VisionTransformer shape{
      .names = {.prefixes = {"vision_tower.", "model.vision_tower.", "vision_tower.vision_model."},
                .patches = "patch_conv",
                .patch_norm = "ln_pre",
                .layers = "transformer.layers",
                .first_norm = "attention_norm",
                .second_norm = "ffn_norm",
                .inputs = {"attention.q_proj", "attention.k_proj", "attention.v_proj"},
                .output = "attention.o_proj",
                .gate = "feed_forward.gate_proj",
                .up = "feed_forward.up_proj",
                .down = "feed_forward.down_proj"},
      .hidden = read_size(own, "hidden_size", 1024, kWidestEncoder),
      .intermediate = read_size(own, "intermediate_size", 4096),
      .layer_count = read_feature_depth(config, read_size(own, "num_hidden_layers", 24, kMostLayers)),
      .heads = read_size(own, "num_attention_heads", 16),
      .norms = NormKind::rms,
      .epsilon = 1e-5,
      .activation = Activation::gelu,
      .gated = true,
      .patch_bias = false,
      .layer_bias = false,
      .rotary_pairs_adjacent_in_gguf = true,
      .feature_width = decoder.hidden};
  shape.finish_reading(own);
  own.ignore({"head_dim"});
  const double theta = read_positive(own, "rope_theta", 10000);
  shape.rope = AxialRope{.theta = theta, .head_dim = shape.head_dim, .alternating = true}.read(own);
  const PixtralProjector projector{read_activation(config, "projector_hidden_act", Activation::gelu),
                                   config.get("multimodal_projector_bias", false), static_cast<float>(decoder.epsilon)};
  shape.feature_heads = {{shape.layer_count - 1, projector}};

  const int patch = read_size(own, "patch_size", 16, kLargestPatch);
  const int merge = read_size(config, "spatial_merge_size", 2, kLargestMerge);
  const int edge = read_size(own, "image_size", 1024, 1 << 14);
  return shape.describe(
      {.recipe = {.sizing = BoundedSizing{patch * merge, {edge, edge}}, .normalization = kClipNormalization},
       .patch = patch,
       .merge = merge,
       .token = config.get("image_token_index", config.get("image_token_id", 10)),
       .marks = {.row_break = "[IMG_BREAK]", .last_break = "[IMG_END]"}});
}

}  // namespace

Model mistral3(const Config& config) {
  const Config text = text_config(config);
  const auto type = text.get<std::string>("model_type", "mistral");
  if (type != "mistral" && type != "ministral3" && type != "llama") {
    text.reject("model_type", fmt::format("is '{}', but must be mistral, ministral3 or llama", type));
  }
  Decoder decoder = type == "llama" ? read_llama(text) : read_mistral(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", text.get("tie_word_embeddings", true));
  Model model = stack(decoder, pre_norm_layer);
  if (const std::optional<Config> own = config.section("vision_config")) {
    model.encoder = read_pixtral(config, *own, decoder);
  }
  return model;
}

}  // namespace quire::families
