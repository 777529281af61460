// Qwen2 has biases on its queries, keys and values. Qwen3 normalises its queries and keys instead.

#include "models/families.h"
#include "models/layers.h"

namespace quire::families {
namespace {

Model qwen(const Config& config, Decoder decoder) {
  decoder.context = 32768;
  decoder.read(config);
  if (config.get("use_sliding_window", false)) {
    const int full_layers = config.get("max_window_layers", 28);
    decoder.read_windows(config, 4096, [&](int layer) { return layer >= full_layers; });
  }
  return stack(std::move(decoder), pre_norm_layer);
}

}  // namespace

Model qwen2(const Config& config) {
  return qwen(config, {.qkv_bias = true});
}

Model qwen3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return qwen(config, {.head_dim = 128, .qkv_bias = bias, .output_bias = bias, .head_norms = true});
}

}  // namespace quire::families
