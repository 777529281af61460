#include <algorithm>

#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void translate_qwen_experts(Translation& model) {
  translate_experts(model, "num_experts", "num_experts_per_tok");
  model.set("norm_topk_prob", model.find<bool>("expert_weights_norm").value_or(true));
  std::vector<int> dense;
  for (int layer = 0; layer < model.layers(); ++layer) {
    if (model.layer_has(layer, "ffn_down.weight")) dense.push_back(layer);
  }
  model.set_list("mlp_only_layers", dense);
}

void qwen3_moe(Translation& model) {
  translate_plain(model);
  translate_qwen_experts(model);
}

/// The sections say how many pairs turn with time, row and column. A fourth number is not used.
void qwen_vl(Translation& model) {
  translate_plain(model);
  if (auto sections = model.find<std::vector<int>>("rope.dimension_sections")) {
    sections->resize(std::min<std::size_t>(sections->size(), 3));
    model.set_list("rope_parameters.mrope_section", *sections);
  }
}

void qwen3_vl_moe(Translation& model) {
  qwen_vl(model);
  translate_qwen_experts(model);
}

void qwen3_5(Translation& model) {
  qwen_vl(model);
  translate_rotary_share(model);
  model.copy("ssm.conv_kernel", "linear_conv_kernel_dim");
  model.copy("ssm.state_size", "linear_key_head_dim");
  model.copy("ssm.group_count", "linear_num_key_heads");
  model.copy("ssm.time_step_rank", "linear_num_value_heads");
  model.set("linear_value_head_dim",
            model.get<int>("ssm.inner_size") / std::max(model.get<int>("ssm.time_step_rank"), 1));
  constexpr std::string_view kListed = "attention.recurrent_layers";
  model.set_by_layer(
      "layer_types",
      model.contains(kListed) ? model.by_layer(kListed) : read_pattern(model, "full_attention_interval", 4),
      "linear_attention", "full_attention");
}

void qwen3_5_moe(Translation& model) {
  qwen3_5(model);
  translate_experts(model, "num_experts", "num_experts_per_tok");
  model.copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
}

void qwen3_next(Translation& model) {
  qwen3_5_moe(model);
  translate_qwen_experts(model);
}

constexpr auto kDeltaNetNames = std::to_array<Rename>({
    {"ssm_in", "linear_attn.in_proj_qkvz"},
    {"ssm_ba", "linear_attn.in_proj_ba"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
});

constexpr TensorSource::Conventions kDeltaNetConventions{
    .norms_hold_offset = true, .decay_is_negated_exp = true, .value_heads_tiled = true};

}  // namespace

std::span<const Architecture> qwen_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"qwen2", "qwen2", translate_plain},
      {"qwen2vl", "qwen2_5_vl_text", qwen_vl},
      {"qwen3", "qwen3", translate_plain},
      {"qwen35", "qwen3_5_text", qwen3_5, kDeltaNetNames, kDeltaNetConventions, true},
      {"qwen35moe", "qwen3_5_moe_text", qwen3_5_moe, kDeltaNetNames, kDeltaNetConventions, true},
      {"qwen3moe", "qwen3_moe", qwen3_moe},
      {"qwen3next",
       "qwen3_next",
       qwen3_next,
       kDeltaNetNames,
       {.norms_hold_offset = true, .decay_is_negated_exp = true},
       true},
      {"qwen3vl", "qwen3_vl_text", qwen_vl},
      {"qwen3vlmoe", "qwen3_vl_moe_text", qwen3_vl_moe},
  });
  return kAll;
}

}  // namespace quire::gguf
