// Gemma 3: mostly window layers, with a rope of their own, and a norm on both sides of every branch. An image is one
// square for SigLIP, whose patches are averaged into a fixed number of tokens. Those see one another in every layer.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"
#include "models/siglip.h"

namespace quire::families {
namespace {

void gemma3_layer(const Layer& layer) {
  const BufferId branch = layer.recorder.buffer("branch", layer.decoder.hidden);
  layer.attention(layer.norm("input_layernorm", layer.hidden), branch);
  layer.recorder.add(op::Add{layer.norm("post_attention_layernorm", branch), layer.hidden});
  layer.mlp(layer.norm("pre_feedforward_layernorm", layer.hidden), branch);
  layer.recorder.add(op::Add{layer.norm("post_feedforward_layernorm", branch), layer.hidden});
}

void read_ropes(const Config& config, Decoder& decoder) {
  const std::optional<Config> by_type = config.section("rope_parameters");
  const auto section = [&](std::string_view type) { return by_type ? by_type->section(type) : std::nullopt; };
  if (const std::optional<Config> full = section("full_attention")) {
    const double theta = read_positive(config, "rope_theta", decoder.rope_theta);
    decoder.rope = Rope::read(full, {theta, decoder.head_dim, decoder.context});
  } else {
    decoder.read_rope(config);
  }
  const double local_theta = read_positive(config, "rope_local_base_freq", 10000);
  decoder.window_rope = Rope::read(section("sliding_attention"), {local_theta, decoder.head_dim, decoder.context});
}

void record_soft_tokens(const Tower& tower, BufferId features) {
  Recorder& recorder = tower.recorder;
  const Tower own = tower.beside("multi_modal_projector");
  const BufferId pooled = tower.pool(Siglip::output(tower));
  std::vector<float> norm = own.floats("mm_soft_emb_norm.weight", own.width(pooled));
  if (!recorder.weights().conventions().norms_hold_offset) {
    for (float& weight : norm) weight += 1;
  }
  own.rms_norm(norm, pooled);
  const StoredRows projection = recorder.weights().float_rows(own.prefix + "mm_input_projection_weight",
                                                              {own.width(pooled), own.width(features)});
  recorder.add(op::MatMul{pooled, recorder.transposed(projection, own.width(features)), features});
}

Vision read_gemma3_tokens(const Config& config, const Decoder& decoder) {
  const auto token = [&](const std::string& role, TokenId usual) {
    return config.get(role + "_token_index", config.get(role + "_token_id", usual));
  };
  const TokenId open = token("boi", 255999);
  const TokenId image = token("image", 262144);
  // Some checkpoints have no row for the image token. As in `transformers`, the first stands in.
  return {.token = image < decoder.vocabulary ? image : 0,
          .marks = {.placeholder = open, .open = open, .close = token("eoi", 256000), .margin = "\n\n"}};
}

Encoder read_gemma3_encoder(const Config& config, const Config& own, Vision vision, const Decoder& decoder) {
  Siglip siglip{.patch = 16, .hidden = 768, .heads = 12};
  VisionTransformer shape = siglip.read(
      own, {"vision_tower.vision_model.", "model.vision_tower.vision_model.", "model.vision_tower.", "vision_tower."});
  shape.feature_width = decoder.hidden;
  shape.feature_heads = {{shape.layer_count - 1, record_soft_tokens}};
  vision.recipe = {FixedSizing{{siglip.tile, siglip.tile}}, ResamplingFilter::bilinear};
  vision.patch = siglip.patch;
  vision.positions = siglip.positions();
  const int patches = vision.positions.side;
  const auto side = static_cast<int>(std::sqrt(read_size(config, "mm_tokens_per_image", 256)));
  vision.merge = patches / side;
  if (patches % side != 0 || vision.merge > kLargestMerge) {
    config.reject(
        "mm_tokens_per_image",
        fmt::format("must cut {0} x {0} patches into equal squares of at most {1} x {1}", patches, kLargestMerge));
  }
  return shape.describe(vision);
}

}  // namespace

std::optional<Encoder> gemma_encoder(const Config& config, const Vision& tokens, const Decoder& decoder,
                                     ReadGemmaEncoder read) {
  const std::optional<Config> own = config.section("vision_config");
  if (!own) return std::nullopt;
  const auto [least, most] = std::minmax(
      {tokens.token, tokens.embedded_token(), tokens.marks.open.value_or(0), tokens.marks.close.value_or(0)});
  try {
    if (least >= 0 && most < decoder.vocabulary) return read(config, *own, tokens, decoder);
    log::info("images are off: their marks are not among the model's {} tokens", decoder.vocabulary);
  } catch (const Error& error) {
    log::warning("images are off: {}", error.what());
  }
  config.ignore({"vision_config"});
  return std::nullopt;
}

Decoder read_gemma(const Config& config, Decoder decoder) {
  decoder.hidden = 2304;
  decoder.intermediate = 9216;
  decoder.heads = 8;
  decoder.kv_heads = 4;
  decoder.head_dim = 256;
  decoder.tied_embeddings = config.get("tie_word_embeddings", true);
  decoder.gating = {Gating::Kind::gelu_tanh};
  decoder.head_norms = true;

  // Multimodal checkpoints write only the keys that differ from these defaults.
  const Config text = text_config(config);
  decoder.read_without_rope(text);
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);
  decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden));
  decoder.logit_cap = static_cast<float>(text.get("final_logit_softcapping", 0.0));
  return decoder;
}

Model gemma3(const Config& config) {
  const Config text = text_config(config);
  Decoder decoder = read_gemma(
      config, {.vocabulary = 262208, .layer_count = 26, .context = 131072, .rope_theta = 1e6, .norm_offset = 1});
  read_ropes(text, decoder);
  const int period = read_size(text, "sliding_window_pattern", 6);
  decoder.read_windows(text, 4096, [&](int layer) { return (layer + 1) % period != 0; });
  decoder.attention_scale = static_cast<float>(1 / std::sqrt(read_positive(text, "query_pre_attn_scalar", 256)));
  if (text.get("use_bidirectional_attention", false)) {
    text.reject("use_bidirectional_attention",
                "marks an embedding model whose tokens see later ones, which only a BERT may do");
  }
  Model model = stack(decoder, gemma3_layer);
  model.encoder = gemma_encoder(config, read_gemma3_tokens(config, decoder), decoder, read_gemma3_encoder);
  for (LayerState& layer : model.layers) layer.bidirectional = model.encoder.has_value();
  return model;
}

}  // namespace quire::families
