// Qwen2 has biases on its queries, keys and values. Qwen3 normalises its queries and keys instead, and may have
// experts.

#include <algorithm>

#include "models/config_values.h"
#include "models/families.h"
#include "models/mixture.h"

namespace quire::families {
namespace {

Model qwen(const Config& config, Decoder decoder) {
  decoder.context = 32768;
  decoder.read(config);
  if (config.get("use_sliding_window", false)) {
    const int full_layers = config.get("max_window_layers", 28);
    decoder.read_windows(config, 4096, [&](int layer) { return layer >= full_layers; });
  }
  config.ignore({"sliding_window", "max_window_layers"});
  return stack(std::move(decoder), pre_norm_layer);
}

}  // namespace

Model qwen2(const Config& config) {
  config.ignore({"attention_bias"});
  return qwen(config, {.qkv_bias = true});
}

Model qwen3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return qwen(config, {.head_dim = 128, .qkv_bias = bias, .output_bias = bias, .head_norms = true});
}

Model qwen3_vl(const Config& config) {
  const Config text = text_config(config);
  Decoder decoder{.head_dim = 128, .context = 128000, .rope_theta = 500000, .head_norms = true};
  decoder.read(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", decoder.tied_embeddings);
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);
  decoder.rope.interleave_axes(rope_section(text), {24, 20, 20});
  Model model = stack(decoder, pre_norm_layer);
  model.encoder = qwen_encoder(config, decoder.hidden, 151655);
  return model;
}

Model qwen3_moe(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  Decoder decoder{
      .intermediate = 6144, .kv_heads = 4, .context = 32768, .qkv_bias = bias, .output_bias = bias, .head_norms = true};
  decoder.read(config);
  if (config.get("use_sliding_window", false)) decoder.read_windows(config, 4096, [](int /*layer*/) { return true; });
  config.ignore({"sliding_window", "max_window_layers"});
  MoeConfig mixture{read_size(config, "num_experts", config.get("num_local_experts", 128), kMostExperts),
                    read_size(config, "moe_intermediate_size", 768)};
  mixture.routing = {.chosen = read_size(config, "num_experts_per_tok", 8, mixture.count),
                     .normalized = config.get("norm_topk_prob", false)};
  const int period = read_size(config, "decoder_sparse_step", 1);
  const auto dense = config.get<std::vector<int>>("mlp_only_layers", {});

  return stack(std::move(decoder), [=](const Layer& layer) {
    if ((layer.index + 1) % period != 0 || std::ranges::count(dense, layer.index) != 0) return pre_norm_layer(layer);
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
    const BufferId in = layer.norm("post_attention_layernorm", layer.hidden);
    const BufferId scores = record_router(layer, in, {layer.linear("mlp.gate", mixture.count, layer.decoder.hidden)});
    record_experts(layer, mixture, load_experts(layer, "mlp.", mixture), {in, scores, layer.hidden});
  });
}

}  // namespace quire::families
