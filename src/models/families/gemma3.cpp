// Gemma 3's text model: mostly window layers, with a rope of their own, and a norm on both sides of every branch.

#include <cmath>

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"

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

}  // namespace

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
    text.reject("use_bidirectional_attention", "marks an embedding model, which cannot generate text");
  }
  return stack(std::move(decoder), gemma3_layer);
}

}  // namespace quire::families
