#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

/// DeepSeek's name covers GLM-4.7-Flash, which routes as DeepSeek-V3 does, and older models, which do not.
void glm4_moe_lite(Translation& model) {
  constexpr int kSigmoid = 2;
  if (model.find<int>("expert_gating_func").value_or(kSigmoid) != kSigmoid ||
      !model.any_layer_has("exp_probs_b.bias")) {
    model.reject("expert_gating_func", "is not the biased sigmoid of GLM-4.7-Flash and GLM-5, the only one supported");
  }
  translate_rope(model, "rope_parameters", 1e4);
  if (const std::optional<double> tenth = model.find<double>("rope.scaling.yarn_log_multiplier")) {
    for (const char* key : {"rope_parameters.mscale", "rope_parameters.mscale_all_dim"}) model.set(key, *tenth * 10);
  }
  const bool absorbed = model.contains("attention.key_length_mla");
  const auto key_dim = model.get<double>(absorbed ? "attention.key_length_mla" : "attention.key_length");
  model.set("qk_nope_head_dim", key_dim - model.get<int>("rope.dimension_count"));
  model.copy("rope.dimension_count", "qk_rope_head_dim");
  model.copy(absorbed ? "attention.value_length_mla" : "attention.value_length", "v_head_dim");
  model.copy("attention.kv_lora_rank", "kv_lora_rank");
  model.set("q_lora_rank", "null");
  model.copy_if_present("attention.q_lora_rank", "q_lora_rank");

  model.set("intermediate_size", model.in_all_layers("feed_forward_length"));
  translate_experts(model, "n_routed_experts", "num_experts_per_tok");
  model.copy("expert_shared_count", "n_shared_experts");
  model.copy_if_present("expert_group_count", "n_group");
  model.copy_if_present("expert_group_used_count", "topk_group");
  model.set("norm_topk_prob", model.find<bool>("expert_weights_norm").value_or(false));
  model.set("routed_scaling_factor", model.find<double>("expert_weights_scale").value_or(1));
  std::vector<int> dense(model.layers());
  for (int layer = 0; layer < model.layers(); ++layer) dense[layer] = model.layer_has(layer, "ffn_down.weight");
  model.set_by_layer("mlp_layer_types", dense, "dense", "sparse");
}

void glm_moe_dsa(Translation& model) {
  glm4_moe_lite(model);
  model.copy("attention.indexer.head_count", "index_n_heads");
  model.copy("attention.indexer.key_length", "index_head_dim");
  model.copy("attention.indexer.top_k", "index_topk");
  if (model.contains("attention.indexer.types")) {
    model.set_by_layer("indexer_types", model.by_layer("attention.indexer.types"), "full", "shared");
  } else if (model.get<int>("context_length") >= 1 << 20) {
    // GLM-5.2, converted before files said which of its layers share an indexer.
    model.set("index_topk_freq", 4);
    model.set("index_skip_topk_offset", 3);
  }
}

constexpr auto kGlmNames = std::to_array<Rename>({
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    {"attn_k_b", "self_attn.embed_q"},
    {"attn_v_b", "self_attn.unembed_out"},
    {"indexer.attn_k", "self_attn.indexer.wk"},
    {"indexer.attn_q_b", "self_attn.indexer.wq_b"},
    {"indexer.k_norm", "self_attn.indexer.k_norm"},
    {"indexer.proj", "self_attn.indexer.weights_proj"},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
});

}  // namespace

std::span<const Architecture> deepseek_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"deepseek2", "glm4_moe_lite", glm4_moe_lite, kGlmNames},
      {"glm-dsa", "glm_moe_dsa", glm_moe_dsa, kGlmNames},
  });
  return kAll;
}

}  // namespace quire::gguf
