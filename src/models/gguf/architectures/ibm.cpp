#include <algorithm>
#include <cmath>

#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void translate_multipliers(Translation& model) {
  const auto translate = [&](std::string_view from, std::string_view to, double usual) {
    const double value = model.find<double>(from).value_or(0);
    model.set(to, value != 0 ? value : usual);
  };
  translate("embedding_scale", "embedding_multiplier", 1);
  translate("residual_scale", "residual_multiplier", 1);
  translate("logit_scale", "logits_scaling", 1);
  translate("attention.scale", "attention_multiplier", 1 / std::sqrt(std::max(model.head_dim(), 1)));
}

/// Granite 4 without Mamba layers goes by one of the older names, and keeps the keys that it has no use for.
void granite(Translation& model) {
  translate_plain(model);
  translate_multipliers(model);
  model.set("mlp_bias", model.any_layer_has("ffn_down.bias"));
  model.ignore({"expert_count", "expert_used_count", "ssm.conv_kernel", "ssm.state_size", "ssm.group_count",
                "ssm.inner_size", "ssm.time_step_rank"});
  if (model.layer_has(0, "ffn_up.weight")) model.set("intermediate_size", model.rows_of("blk.0.ffn_up.weight"));
}

void granite_moe(Translation& model) {
  granite(model);
  model.set("num_local_experts", model.find<int>("expert_count").value_or(0));
  model.copy_if_present("expert_used_count", "num_experts_per_tok");
  model.set("shared_intermediate_size", 0);
  for (const char* shared : {"blk.0.ffn_up.weight", "blk.0.ffn_up_shexp.weight"}) {
    if (model.has_tensor(shared)) model.set("shared_intermediate_size", model.rows_of(shared));
  }
}

void granite_hybrid(Translation& model) {
  granite_moe(model);
  const bool rotary = model.find<bool>("rope.scaling.finetuned").value_or(true);
  model.set_text("position_embedding_type", rotary ? "rope" : "nope");
  model.set_by_layer("layer_types", model.by_layer(kKvHeads), "full_attention", "linear_attention");
  model.copy("ssm.time_step_rank", "mamba_n_heads");
  model.set("mamba_d_head", mamba_head_dim(model));
  model.copy("ssm.state_size", "mamba_d_state");
  model.copy("ssm.group_count", "mamba_n_groups");
  model.copy("ssm.conv_kernel", "mamba_d_conv");
  model.set("mamba_conv_bias", model.any_layer_has("ssm_conv1d.bias"));
  model.set("mamba_proj_bias", model.any_layer_has("ssm_in.bias"));
}

constexpr auto kGraniteNames = std::to_array<Rename>({
    {"ffn_gate_inp", "block_sparse_moe.router"},
    {"ffn_gate_exps", "block_sparse_moe.experts.gate_proj"},
    {"ffn_up_exps", "block_sparse_moe.experts.up_proj"},
    {"ffn_gate_up_exps", "block_sparse_moe.experts.gate_up_proj"},
    {"ffn_down_exps", "block_sparse_moe.experts.down_proj"},
    {"ffn_gate_shexp", "shared_mlp.gate_proj"},
    {"ffn_up_shexp", "shared_mlp.up_proj"},
    {"ffn_down_shexp", "shared_mlp.down_proj"},
    {"ssm_in", "mamba.in_proj"},
    {"ssm_conv1d", "mamba.conv1d"},
    {"ssm_a", "mamba.A_log"},
    {"ssm_d", "mamba.D"},
    {"ssm_dt.bias", "mamba.dt_bias"},
    {"ssm_norm", "mamba.norm"},
    {"ssm_out", "mamba.out_proj"},
});

}  // namespace

std::span<const Architecture> ibm_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"granite", "granite", granite, {}, {.rotary_pairs_adjacent = true}},
      {"granitehybrid", "granitemoehybrid", granite_hybrid, kGraniteNames, kMambaConventions},
      {"granitemoe", "granitemoe", granite_moe, kGraniteNames, {.rotary_pairs_adjacent = true}},
  });
  return kAll;
}

}  // namespace quire::gguf
