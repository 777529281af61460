#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void lfm2(Translation& model) {
  translate_plain(model);
  model.copy("attention.layer_norm_rms_epsilon", "norm_eps");
  model.copy("shortconv.l_cache", "conv_L_cache");
  model.set("conv_bias", model.any_layer_has("shortconv.conv.bias"));
  model.set("block_auto_adjust_ff_dim", false);
  model.set_by_layer("layer_types", model.by_layer(kKvHeads), "full_attention", "conv");
}

void lfm2_moe(Translation& model) {
  lfm2(model);
  require_sigmoid_router(model);
  translate_experts(model, "num_experts", "num_experts_per_tok");
  model.set("use_expert_bias", model.any_layer_has("exp_probs_b.bias"));
  model.set("norm_topk_prob", model.find<bool>("expert_weights_norm").value_or(true));
  model.set("routed_scaling_factor", model.find<double>("expert_weights_scale").value_or(1));
  model.set_by_layer("mlp_layer_types", model.layers_with("ffn_down.weight"), "dense", "sparse");
}

constexpr auto kLfm2Names = std::to_array<Rename>({
    {"token_embd_norm", "model.embedding_norm"},
    {"attn_norm", "operator_norm"},
    {"attn_output", "self_attn.out_proj"},
    {"attn_q_norm", "self_attn.q_layernorm"},
    {"attn_k_norm", "self_attn.k_layernorm"},
    {"shortconv.conv", "conv.conv"},
    {"shortconv.in_proj", "conv.in_proj"},
    {"shortconv.out_proj", "conv.out_proj"},
    {"ffn_norm", "ffn_norm"},
    {"ffn_gate", "feed_forward.w1"},
    {"ffn_down", "feed_forward.w2"},
    {"ffn_up", "feed_forward.w3"},
    {"exp_probs_b.bias", "mlp.expert_bias"},
});

}  // namespace

std::span<const Architecture> lfm2_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"lfm2", "lfm2", lfm2, kLfm2Names},
      {"lfm2moe", "lfm2_moe", lfm2_moe, kLfm2Names},
  });
  return kAll;
}

}  // namespace quire::gguf
