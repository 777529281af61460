#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

/// A layer's kind shows in its tensors. The keys may not tell: under `transformers` 5, the converter takes a dense
/// model for one with experts, and gives its MLPs a width of 0.
void translate_nemotron_layers(Translation& model) {
  model.copy("embedding_length", "intermediate_size");  // For a model with no MLP.
  std::string pattern(model.layers(), 'M');
  for (int layer = 0; layer < model.layers(); ++layer) {
    if (model.layer_has(layer, "attn_output.weight")) pattern[layer] = '*';
    if (model.layer_has(layer, "ffn_gate_inp.weight")) pattern[layer] = 'E';
    if (!model.layer_has(layer, "ffn_up.weight")) continue;
    pattern[layer] = '-';
    model.set("intermediate_size", model.rows_of(fmt::format("blk.{}.ffn_up.weight", layer)));
  }
  model.set_text("hybrid_override_pattern", pattern);
}

void nemotron_h(Translation& model) {
  translate_sizes(model);
  translate_nemotron_layers(model);
  model.ignore({"rope.freq_base", "rope.dimension_count"});
  constexpr std::string_view kEpsilon = "attention.layer_norm_epsilon";
  model.copy(model.contains(kEpsilon) ? kEpsilon : "attention.layer_norm_rms_epsilon", "layer_norm_epsilon");
  model.set("mlp_bias", model.any_layer_has("ffn_down.bias") || model.any_layer_has("ffn_down_shexp.bias"));
  model.copy("ssm.time_step_rank", "mamba_num_heads");
  model.set("mamba_head_dim", mamba_head_dim(model));
  model.copy("ssm.state_size", "ssm_state_size");
  model.copy("ssm.group_count", "n_groups");
  model.copy("ssm.conv_kernel", "conv_kernel");
  model.set("use_conv_bias", model.any_layer_has("ssm_conv1d.bias"));
  model.set("use_bias", model.any_layer_has("ssm_in.bias"));
}

void nemotron_h_moe(Translation& model) {
  nemotron_h(model);
  translate_deepseek_experts(model);
  model.copy("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size");
  model.copy_if_present("moe_latent_size", "moe_latent_size");
}

constexpr auto kNemotronNames = std::to_array<Rename>({
    {"token_embd", "model.embeddings"},
    {"output_norm", "model.norm_f"},
    {"attn_norm", "norm"},
    {"attn_q", "mixer.q_proj"},
    {"attn_k", "mixer.k_proj"},
    {"attn_v", "mixer.v_proj"},
    {"attn_output", "mixer.o_proj"},
    {"ffn_up", "mixer.up_proj"},
    {"ffn_down", "mixer.down_proj"},
    {"ffn_gate_inp", "mixer.gate"},
    {"exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
    {"ffn_up_exps", "mixer.experts.up_proj"},
    {"ffn_down_exps", "mixer.experts.down_proj"},
    {"ffn_up_shexp", "mixer.shared_experts.up_proj"},
    {"ffn_down_shexp", "mixer.shared_experts.down_proj"},
    {"ffn_latent_down", "mixer.fc1_latent_proj"},
    {"ffn_latent_up", "mixer.fc2_latent_proj"},
    {"ssm_in", "mixer.in_proj"},
    {"ssm_conv1d", "mixer.conv1d"},
    {"ssm_a", "mixer.A_log"},
    {"ssm_d", "mixer.D"},
    {"ssm_dt.bias", "mixer.dt_bias"},
    {"ssm_norm", "mixer.norm"},
    {"ssm_out", "mixer.out_proj"},
});

}  // namespace

std::span<const Architecture> nvidia_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"nemotron_h", "nemotron_h", nemotron_h, kNemotronNames, kMambaConventions},
      {"nemotron_h_moe", "nemotron_h", nemotron_h_moe, kNemotronNames, kMambaConventions},
  });
  return kAll;
}

}  // namespace quire::gguf
