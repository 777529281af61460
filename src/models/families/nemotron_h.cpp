// Nemotron-H, Nano 2 and Nemotron 3: each layer is one of Mamba-2, attention without positions, an MLP, or experts. The
// MLPs square a ReLU, and have no gate.

#include "models/config_values.h"
#include "models/families.h"
#include "models/mamba.h"
#include "models/moe_block.h"
#include "spec/kv_format.h"

namespace quire::families {
namespace {

constexpr MlpNames kUngatedMlp{.gate = "up_proj"};

/// A letter for each layer, as `hybrid_override_pattern` has them.
constexpr char kMambaLayer = 'M';
constexpr char kAttentionLayer = '*';
constexpr char kMlpLayer = '-';
constexpr char kExpertsLayer = 'E';

char letter_of(std::string_view type) {
  if (type == "linear_attention") return kMambaLayer;
  if (type == "full_attention") return kAttentionLayer;
  if (type == "mlp") return kMlpLayer;
  return type == "moe" ? kExpertsLayer : '?';
}

std::string read_layer_pattern(const Config& config) {
  std::string_view key = "hybrid_override_pattern";
  auto pattern = config.get<std::string>(key, "");
  for (const std::string_view list : {"layer_types", "layers_block_type"}) {
    const auto types = config.find<std::vector<std::string>>(list);
    if (!types) continue;
    key = list;
    pattern.clear();
    for (const std::string& type : *types) pattern += letter_of(current_layer_type(type));
  }
  if (pattern.empty() || std::ssize(pattern) > kMostLayers || pattern.find_first_not_of("M*-E") != std::string::npos) {
    config.reject(key, fmt::format("must name from 1 to {} layers, each mamba (M), attention (*), mlp (-) or moe (E)",
                                   kMostLayers));
  }
  return pattern;
}

Mamba read_nemotron_mamba(const Config& config) {
  const auto older_or = [&](std::string_view older, std::string_view key) {
    return config.mentions(older) ? older : key;
  };
  const Mamba::Keys keys{older_or("mamba_n_groups", "n_groups"), "mamba_hidden_act",
                         older_or("mamba_dt_limit", "time_step_limit")};
  Mamba mamba{.heads = read_size(config, "mamba_num_heads", 128, kMostHeads),
              .head_dim = read_size(config, "mamba_head_dim", 64, kMaxHeadDim),
              .state_dim = read_size(config, "ssm_state_size", 128, Mamba::kMostStateDim),
              .groups = read_size(config, keys.groups, 8, kMostHeads),
              .taps = read_taps(config, older_or("mamba_d_conv", "conv_kernel"), 4),
              .convolution_bias = config.get(older_or("mamba_conv_bias", "use_conv_bias"), true),
              .projection_bias = config.get("use_bias", false)};
  mamba.finish_reading(config, keys);
  return mamba;
}

MoeBlock read_nemotron_experts(const Config& config) {
  MoeBlock block{.mixture = {8, 7688, {.chosen = 2}, kUngatedMlp}, .module = "mixer"};
  block.read_as_deepseek(config);
  block.shared_inner = read_size(config, "moe_shared_expert_intermediate_size", 7688);
  if (config.find<int>("moe_latent_size")) block.mixture.width = read_size(config, "moe_latent_size", 0);
  return block;
}

/// The routed experts work in a narrower space than the router and the shared expert.
void record_latent_experts(const Layer& layer, const MoeBlock& block, BufferId in) {
  const int width = block.mixture.width;
  const bool bias = layer.decoder.mlp_bias;
  const BufferId narrow = layer.recorder.project(
      in, {layer.linear("mixer.fc1_latent_proj", width, layer.decoder.hidden, bias)}, "latent inputs");
  const BufferId sum = layer.recorder.buffer("latent outputs", width);
  block.record_routed(layer, in, narrow, sum);
  layer.output("mixer.fc2_latent_proj", sum, layer.hidden, bias);
  layer.mlp(in, layer.hidden, {"mixer.shared_experts", block.shared_inner, kUngatedMlp});
}

}  // namespace

Model nemotron_h(const Config& config) {
  const std::string pattern = read_layer_pattern(config);
  Decoder decoder{.intermediate = 21504,
                  .layer_count = static_cast<int>(pattern.size()),
                  .kv_heads = 8,
                  .head_dim = config.get("attention_head_dim", 128),
                  .context = 4096,
                  .gating = {Gating::Kind::relu},
                  .mlp_bias = config.get("mlp_bias", false),
                  .body = "backbone.",
                  .embedding = "embeddings",
                  .final_norm = "norm_f"};
  decoder.read_without_rope(config);
  decoder.epsilon = read_positive(config, "layer_norm_epsilon", 1e-5);
  if (const auto activation = config.get<std::string>("mlp_hidden_act", "relu2"); activation != "relu2") {
    config.reject("mlp_hidden_act", fmt::format("is '{}', but only relu2 is supported", activation));
  }
  // The publisher's code reads none of these.
  config.ignore({"hidden_act", "rope_theta", "partial_rotary_factor", "rope_parameters", "norm_eps", "expand",
                 "mamba_expand", "mamba_proj_bias", "mamba_num_groups", "mamba_state_dim", "num_query_groups"});

  const Mamba mamba = read_nemotron_mamba(config);
  const MoeBlock block = read_nemotron_experts(config);
  const LayerMemory attention = decoder.layers.front();
  decoder.layer_count = static_cast<int>(pattern.size());
  decoder.layers.assign(pattern.size(), {});
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    if (pattern[layer] == kMambaLayer) decoder.layers[layer] = mamba.memory();
    if (pattern[layer] == kAttentionLayer) decoder.layers[layer] = attention;
  }

  return stack(std::move(decoder), [=](const Layer& layer) {
    const BufferId in = layer.norm("norm", layer.hidden);
    switch (pattern[layer.index]) {
      case kMambaLayer:
        return mamba.record(layer, "mixer.", in, layer.hidden);
      case kAttentionLayer:
        return layer.attention(in, layer.hidden, {.module = "mixer", .rotary = false});
      case kMlpLayer:
        return layer.mlp(in, layer.hidden, {.module = "mixer", .names = kUngatedMlp});
      default:
        return block.mixture.width == 0 ? block.record(layer, in) : record_latent_experts(layer, block, in);
    }
  });
}

}  // namespace quire::families
