// Llama, and Mistral, which is Llama with a window.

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

Model mistral(const Config& config) {
  Decoder decoder{.kv_heads = 8, .context = 131072};
  decoder.read(config);
  decoder.read_windows(config, 4096, [](int /*layer*/) { return true; });
  return stack(std::move(decoder), pre_norm_layer);
}

}  // namespace quire::families
