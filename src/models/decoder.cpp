#include "models/decoder.h"

#include <cmath>

#include "base/kv_format.h"
#include "models/config_values.h"

namespace quire {
namespace {

constexpr int kMostLayers = 4096;
constexpr int kMostHeads = 4096;
constexpr int kLongestContext = 1 << 30;

Gating::Kind read_gating(const Config& config, Gating::Kind usual) {
  const std::string_view key = usual == Gating::Kind::gelu_tanh ? "hidden_activation" : "hidden_act";
  const std::optional<std::string> name = config.find<std::string>(key);
  if (!name || usual == Gating::Kind::clamped) return usual;
  if (name == "silu" || name == "swish") return Gating::Kind::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Gating::Kind::gelu_tanh;
  config.reject(key, fmt::format("is '{}', but the supported activations are silu and gelu_pytorch_tanh", *name));
}

}  // namespace

void Decoder::read(const Config& config) {
  vocabulary = read_size(config, "vocab_size", vocabulary);
  hidden = read_size(config, "hidden_size", hidden);
  intermediate = read_size(config, "intermediate_size", intermediate);
  layer_count = read_size(config, "num_hidden_layers", layer_count, kMostLayers);
  heads = read_size(config, "num_attention_heads", heads, kMostHeads);
  kv_heads = read_size(config, "num_key_value_heads", kv_heads == 0 ? heads : kv_heads, kMostHeads);
  head_dim = read_size(config, "head_dim", head_dim == 0 ? hidden / heads : head_dim, kMaxHeadDim);
  if (heads % kv_heads != 0) {
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} attention heads", kv_heads, heads));
  }
  if (head_dim % 2 != 0) config.reject("head_dim", fmt::format("is {}, but must be even", head_dim));
  context = read_size(config, "max_position_embeddings", context, kLongestContext);
  epsilon = read_positive(config, "rms_norm_eps", epsilon);
  tied_embeddings = config.get("tie_word_embeddings", tied_embeddings);
  gating.kind = read_gating(config, gating.kind);
  attention_scale = 1 / std::sqrt(static_cast<float>(head_dim));

  if (config.get("partial_rotary_factor", 1.0) != 1) config.reject("partial_rotary_factor", "must be 1");
  rope_theta = read_positive(config, "rope_theta", rope_theta);
  const std::optional<Config> scaling = config.section("rope_scaling");
  rope = window_rope =
      Rope::read(scaling ? scaling : config.section("rope_parameters"), {rope_theta, head_dim, context});
  windows.assign(layer_count, kUnlimited);
}

void Decoder::read_windows(const Config& config, int default_window, const std::function<bool(int layer)>& slides) {
  const bool disabled = config.mentions("sliding_window") && !config.find<int>("sliding_window");
  const int window = disabled ? kUnlimited : read_size(config, "sliding_window", default_window, kLongestContext);
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (types && std::ssize(*types) != layer_count) {
    config.reject("layer_types", fmt::format("names {} layers, but the model has {}", types->size(), layer_count));
  }
  for (int layer = 0; layer < layer_count; ++layer) {
    const std::string type = types ? (*types)[layer] : slides(layer) ? "sliding_attention" : "full_attention";
    if (type == "sliding_attention") {
      windows[layer] = window;
    } else if (type != "full_attention") {
      config.reject("layer_types",
                    fmt::format("has '{}', but only full_attention and sliding_attention are supported", type));
    }
  }
}

}  // namespace quire
