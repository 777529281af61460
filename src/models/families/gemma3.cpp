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

Model gemma3(const Config& config) {
  // Multimodal checkpoints write only the keys that differ from these defaults.
  const Config text = text_config(config);
  Decoder decoder{.vocabulary = 262208,
                  .hidden = 2304,
                  .intermediate = 9216,
                  .layer_count = 26,
                  .heads = 8,
                  .kv_heads = 4,
                  .head_dim = 256,
                  .context = 131072,
                  .rope_theta = 1e6,
                  .tied_embeddings = config.get("tie_word_embeddings", true),
                  .gating = {Gating::Kind::gelu_tanh},
                  .head_norms = true,
                  .norm_offset = 1};
  decoder.read_without_rope(text);
  read_ropes(text, decoder);
  const int period = read_size(text, "sliding_window_pattern", 6);
  decoder.read_windows(text, 4096, [&](int layer) { return (layer + 1) % period != 0; });
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);
  decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden));
  decoder.attention_scale = static_cast<float>(1 / std::sqrt(read_positive(text, "query_pre_attn_scalar", 256)));

  decoder.logit_cap = static_cast<float>(text.get("final_logit_softcapping", 0.0));
  if (text.get("use_bidirectional_attention", false)) {
    text.reject("use_bidirectional_attention", "marks an embedding model, which cannot generate text");
  }
  return stack(std::move(decoder), gemma3_layer);
}

}  // namespace quire::families
