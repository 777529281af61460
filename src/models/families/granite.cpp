// Granite is Llama with four multipliers. Granite MoE has experts, and may have a shared one. In Granite 4, the shared
// one may be all that there is, and most layers may have Mamba-2 in place of attention.

#include "models/config_values.h"
#include "models/families.h"
#include "models/mamba.h"
#include "models/moe_block.h"
#include "spec/kv_format.h"

namespace quire::families {
namespace {

constexpr MlpNames kGraniteMlp{"input_linear", "input_linear", "output_linear", true};

Decoder read_granite(const Config& config) {
  const auto multiplier = [&](std::string_view key) { return static_cast<float>(read_positive(config, key, 1)); };
  Decoder decoder = read_llama(config);
  decoder.embedding_scale = multiplier("embedding_multiplier");
  decoder.attention_scale = multiplier("attention_multiplier");
  decoder.residual_scale = multiplier("residual_multiplier");
  decoder.logit_scale = 1 / multiplier("logits_scaling");
  return decoder;
}

Mamba read_granite_mamba(const Config& config, int hidden) {
  Mamba mamba{.heads = read_size(config, "mamba_n_heads", 128, kMostHeads),
              .state_dim = read_size(config, "mamba_d_state", 256, Mamba::kMostStateDim),
              .groups = read_size(config, "mamba_n_groups", 1, kMostHeads),
              .taps = read_taps(config, "mamba_d_conv", 4),
              .convolution_bias = config.get("mamba_conv_bias", true),
              .projection_bias = config.get("mamba_proj_bias", false)};
  const int width = read_size(config, "mamba_expand", 2, 64) * hidden;
  const int share = std::max(width / mamba.heads, 1);
  // It may be "auto".
  mamba.head_dim = config.is_string("mamba_d_head") ? share : read_size(config, "mamba_d_head", share, kMaxHeadDim);
  config.ignore({"mamba_d_head"});
  if (mamba.head_dim > kMaxHeadDim)
    config.reject("mamba_n_heads", fmt::format("gives heads longer than {}", kMaxHeadDim));
  mamba.finish_reading(config, {.groups = "mamba_n_groups", .activation = "hidden_act"});
  return mamba;
}

/// The experts and the shared MLP. Either may be absent.
class GraniteFeedForward {
 public:
  GraniteFeedForward(const Config& config, const Decoder& decoder, int usual_shared) {
    constexpr std::string_view kShared = "shared_intermediate_size";
    if (config.get("num_local_experts", 8) != 0) {
      block_ = MoeBlock{.mixture = {8, decoder.intermediate, {.chosen = 2}, kGraniteMlp}, .module = "block_sparse_moe"};
      block_->read_counts(config);
    }
    config.ignore({"num_experts_per_tok"});
    if (!block_ || config.get(kShared, usual_shared) != 0) shared_inner_ = read_size(config, kShared, usual_shared);
  }

  void record(const Layer& layer) const {
    const BufferId in = layer.norm("post_attention_layernorm", layer.hidden);
    if (std::optional<MoeBlock> block = block_) {
      block->router = layer.has("block_sparse_moe.router") ? "router" : "router.layer";
      block->record(layer, in);
    }
    // Converters call it the MLP if there are no experts.
    const char* shared = layer.has("mlp.down_proj") ? "mlp" : "shared_mlp";
    if (shared_inner_ != 0) layer.mlp(in, layer.hidden, {shared, shared_inner_, kGraniteMlp});
  }

 private:
  std::optional<MoeBlock> block_;
  int shared_inner_ = 0;
};

}  // namespace

Model granite(const Config& config) {
  return stack(read_granite(config), pre_norm_layer);
}

Model granitemoe(const Config& config) {
  Decoder decoder = read_granite(config);
  const GraniteFeedForward feed_forward(config, decoder, 0);
  return stack(std::move(decoder), [=](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
    feed_forward.record(layer);
  });
}

Model granitemoehybrid(const Config& config) {
  Decoder decoder = read_granite(config);
  const GraniteFeedForward feed_forward(config, decoder, 1024);
  const bool rotary = config.get<std::string>("position_embedding_type", "nope") == "rope";
  const Mamba mamba = read_granite_mamba(config, decoder.hidden);
  const std::string_view key = config.mentions("layers_block_type") ? "layers_block_type" : "layer_types";
  const std::vector<bool> scans = read_layer_types(config, {key, "linear_attention", "full_attention"},
                                                   decoder.layer_count, [](int /*layer*/) { return true; });
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    if (scans[layer]) decoder.layers[layer] = mamba.memory();
  }
  return stack(std::move(decoder), [=](const Layer& layer) {
    const BufferId in = layer.norm("input_layernorm", layer.hidden);
    if (scans[layer.index]) {
      mamba.record(layer, "mamba.", in, layer.hidden);
    } else {
      layer.attention(in, layer.hidden, {.rotary = rotary});
    }
    feed_forward.record(layer);
  });
}

}  // namespace quire::families
