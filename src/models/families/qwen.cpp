// Qwen2 has biases on its queries, keys and values. Qwen3 normalises its queries and keys instead, and may have
// experts. The versions that see images turn each pair of a head with a token's time, row or column.

#include "models/config_values.h"
#include "models/families.h"
#include "models/moe_block.h"

namespace quire::families {
namespace {

Decoder read_qwen(const Config& config, Decoder decoder, int usual_full_layers = 28) {
  decoder.context = 32768;
  decoder.read(config);
  if (config.get("use_sliding_window", false)) {
    const int full_layers = config.get("max_window_layers", usual_full_layers);
    decoder.read_windows(config, 4096, [&](int layer) { return layer >= full_layers; });
  }
  config.ignore({"sliding_window", "max_window_layers"});
  return decoder;
}

RecordLayer read_qwen_experts(const Config& config, const Decoder& decoder, MoeBlock block) {
  block.read_counts(config);
  block.mixture.inner = read_size(config, "moe_intermediate_size", block.mixture.inner);
  block.read_sparse_step(config, decoder);
  return moe_layer(std::move(block));
}

Decoder read_qwen3_vl(const Config& config, Decoder decoder) {
  const Config text = text_config(config);
  decoder.context = 128000;
  decoder.rope_theta = 500000;
  decoder.head_norms = true;
  decoder.read(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", decoder.tied_embeddings);
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);
  decoder.rope.interleave_axes(rope_section(text), {24, 20, 20});
  return decoder;
}

Model qwen3_with_images(const Config& config, const Decoder& decoder, RecordLayer layer) {
  Model model = stack(decoder, std::move(layer));
  model.encoder = qwen_encoder(config, decoder.hidden, 151655);
  return model;
}

}  // namespace

Model qwen2(const Config& config) {
  config.ignore({"attention_bias"});
  return stack(read_qwen(config, {.qkv_bias = true}), pre_norm_layer);
}

Model qwen2_5_vl(const Config& config) {
  const Config text = text_config(config);
  text.ignore({"attention_bias"});
  Decoder decoder = read_qwen(text, {.kv_heads = 8, .epsilon = 1e-5, .rope_theta = 1e6, .qkv_bias = true}, 80);
  decoder.tied_embeddings |= config.get("tie_word_embeddings", false);
  decoder.rope.split_axes(text, {16, 24, 24});
  decoder.window_rope = decoder.rope;
  Model model = stack(decoder, pre_norm_layer);
  model.encoder = qwen2_5_encoder(config, decoder.hidden);
  return model;
}

Model qwen3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return stack(read_qwen(config, {.head_dim = 128, .qkv_bias = bias, .output_bias = bias, .head_norms = true}),
               pre_norm_layer);
}

Model qwen3_moe(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  Decoder decoder{
      .intermediate = 6144, .kv_heads = 4, .context = 32768, .qkv_bias = bias, .output_bias = bias, .head_norms = true};
  decoder.read(config);
  if (config.get("use_sliding_window", false)) decoder.read_windows(config, 4096, [](int /*layer*/) { return true; });
  config.ignore({"sliding_window", "max_window_layers"});
  const Routing routing{.chosen = 8, .normalized = config.get("norm_topk_prob", false)};
  return stack(decoder, read_qwen_experts(config, decoder, {.mixture = {128, 768, routing}}));
}

Model qwen3_vl(const Config& config) {
  return qwen3_with_images(config, read_qwen3_vl(config, {.head_dim = 128}), pre_norm_layer);
}

Model qwen3_vl_moe(const Config& config) {
  const Decoder decoder = read_qwen3_vl(config, {.intermediate = 5632, .kv_heads = 16});
  const MoeBlock usual{.mixture = {60, 1408, {.chosen = 4}}};
  return qwen3_with_images(config, decoder, read_qwen_experts(text_config(config), decoder, usual));
}

}  // namespace quire::families
