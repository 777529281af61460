// Llama, and SmolLM3, which is Llama with some layers that know no positions.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"

namespace quire::families {

Decoder read_llama(const Config& config) {
  Decoder decoder{.heads = 32, .context = 2048};
  decoder.read(config);
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", false);
  decoder.mlp_bias = config.get("mlp_bias", false);
  return decoder;
}

Model llama(const Config& config) {
  return stack(read_llama(config), pre_norm_layer);
}

Model smollm3(const Config& config) {
  Decoder decoder{.kv_heads = 4, .context = 32768, .rope_theta = 2e6, .tied_embeddings = true};
  decoder.read(config);
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", false);
  decoder.mlp_bias = config.get("mlp_bias", false);

  // Despite its name, the list has a 1 for each layer that has a rope.
  const int period = read_size(config, "no_rope_layer_interval", 4);
  const auto listed = config.find<std::vector<int>>("no_rope_layers");
  if (listed && std::ssize(*listed) < decoder.layer_count)
    config.reject("no_rope_layers", "needs a number for each layer");
  const auto rotary = [=](int layer) { return listed ? (*listed)[layer] != 0 : (layer + 1) % period != 0; };
  const bool slides = config.get("use_sliding_window", false);
  decoder.read_windows(config, 0, [&](int layer) { return slides && !rotary(layer); });
  config.ignore({"max_window_layers"});

  return stack(std::move(decoder), [=](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden, {.rotary = rotary(layer.index)});
    layer.mlp(layer.norm("post_attention_layernorm", layer.hidden), layer.hidden);
  });
}

}  // namespace quire::families
