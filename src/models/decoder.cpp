#include "models/decoder.h"

#include <cmath>

#include "models/config_values.h"
#include "spec/kv_format.h"

namespace quire {
namespace {

Gating::Kind read_gating(const Config& config, Gating::Kind usual) {
  const std::string_view key = usual == Gating::Kind::gelu_tanh ? "hidden_activation" : "hidden_act";
  const std::optional<std::string> name = config.find<std::string>(key);
  if (!name || usual == Gating::Kind::clamped || usual == Gating::Kind::relu) return usual;
  if (name == "silu" || name == "swish") return Gating::Kind::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Gating::Kind::gelu_tanh;
  config.reject(key, fmt::format("is '{}', but the supported activations are silu and gelu_pytorch_tanh", *name));
}

}  // namespace

void Decoder::read(const Config& config) {
  read_without_rope(config);
  read_rope(config);
}

void Decoder::read_without_rope(const Config& config) {
  vocabulary = read_size(config, "vocab_size", vocabulary);
  hidden = read_size(config, "hidden_size", hidden);
  intermediate = read_size(config, "intermediate_size", intermediate);
  layer_count = read_size(config, "num_hidden_layers", layer_count, kMostLayers);
  heads = read_size(config, "num_attention_heads", heads, kMostHeads);
  kv_heads = read_size(config, "num_key_value_heads", kv_heads == 0 ? heads : kv_heads, kMostHeads);
  head_dim = read_even_size(config, "head_dim", head_dim == 0 ? hidden / heads : head_dim, kMaxHeadDim);
  if (heads % kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} attention heads", kv_heads, heads));
  }
  context = read_size(config, "max_position_embeddings", context, kLongestContext);
  epsilon = read_positive(config, "rms_norm_eps", epsilon);
  tied_embeddings = config.get("tie_word_embeddings", tied_embeddings);
  gating.kind = read_gating(config, gating.kind);
  attention_scale = 1 / std::sqrt(static_cast<float>(head_dim));
  layers.assign(layer_count, {.kv = {{kv_heads, head_dim}}});
}

void Decoder::read_rope(const Config& config) {
  rope_share = read_positive(config, "partial_rotary_factor", rope_share);
  if (rope_share > 1) config.reject("partial_rotary_factor", "must be at most 1");
  rope_theta = read_positive(config, "rope_theta", rope_theta);
  rope = window_rope = Rope::read(rope_section(config), {rope_theta, head_dim, context, rope_share, original_context});
}

void Decoder::read_windows(const Config& config, int default_window, const std::function<bool(int layer)>& slides) {
  const bool disabled =
      (default_window == 0 || config.mentions("sliding_window")) && !config.find<int>("sliding_window");
  const int window = disabled ? kUnlimited : read_size(config, "sliding_window", default_window, kLongestContext);
  const std::vector<bool> sliding =
      read_layer_types(config, {"layer_types", "sliding_attention", "full_attention"}, layer_count, slides);
  for (int layer = 0; layer < layer_count; ++layer) {
    if (sliding[layer]) layers[layer].kv.front().window = window;
  }
}

int Decoder::first_kv(int layer) const {
  std::size_t count = 0;
  for (int earlier = 0; earlier < layer; ++earlier) count += layers[earlier].kv.size();
  return static_cast<int>(count);
}

int Decoder::first_recurrent(int layer) const {
  std::size_t count = 0;
  for (int earlier = 0; earlier < layer; ++earlier) count += layers[earlier].recurrent.size();
  return static_cast<int>(count);
}

std::string_view current_layer_type(std::string_view type) {
  if (type == "mamba") return "linear_attention";
  return type == "attention" ? "full_attention" : type;
}

std::vector<bool> read_layer_types(const Config& config, const LayerTypes& types, int layer_count,
                                   const std::function<bool(int layer)>& fallback) {
  const auto listed = config.find<std::vector<std::string>>(types.key);
  if (listed && std::ssize(*listed) != layer_count) {
    config.reject(types.key, fmt::format("names {} layers, but the model has {}", listed->size(), layer_count));
  }
  std::vector<bool> special(layer_count);
  for (int layer = 0; layer < layer_count; ++layer) {
    special[layer] = listed ? current_layer_type((*listed)[layer]) == types.special : fallback(layer);
    if (listed && !special[layer] && current_layer_type((*listed)[layer]) != types.usual) {
      config.reject(types.key, fmt::format("has '{}', but only {} and {} are supported", (*listed)[layer], types.usual,
                                           types.special));
    }
  }
  return special;
}

}  // namespace quire
