// DeepSeek's architectures, and GLM's, which have the same experts.

#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void translate_glm_mlps(Translation& model) {
  model.set("intermediate_size", model.in_all_layers("feed_forward_length"));
  translate_deepseek_experts(model);
  model.set_by_layer("mlp_layer_types", model.layers_with("ffn_down.weight"), "dense", "sparse");
}

void glm4_moe(Translation& model) {
  translate_plain(model);
  translate_rotary_share(model);
  translate_glm_mlps(model);
  model.set("attention_bias", model.any_layer_has("attn_q.bias") || model.any_layer_has("attn_qkv.bias"));
  model.set("use_qk_norm", model.any_layer_has("attn_q_norm.weight"));
}

/// Files do not tell DeepSeek-V3, Kimi K2 and GLM-4.7-Flash apart, and need not: they differ only in their numbers.
/// DeepSeek-V2 has the same name, but another router.
void glm4_moe_lite(Translation& model) {
  if (!model.any_layer_has("exp_probs_b.bias")) {
    model.reject("expert_gating_func",
                 "is not the biased sigmoid of DeepSeek-V3, Kimi K2 and GLM, the only one supported");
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
  translate_glm_mlps(model);
}

/// The first files of DeepSeek-V3 and of Kimi K2 lack settings that the converter came to write later. The number of
/// experts tells which model such a file holds.
void deepseek2(Translation& model) {
  glm4_moe_lite(model);
  const int experts = model.get<int>("expert_count");
  if (experts == 256 && !model.contains("expert_group_count")) {
    model.set("n_group", 8);
    model.set("topk_group", 4);
  }
  if (experts == 384 && !model.contains("rope.scaling.yarn_beta_fast")) model.set("rope_parameters.beta_fast", 1);
}

void translate_indexed(Translation& model) {
  glm4_moe_lite(model);
  model.copy("attention.indexer.head_count", "index_n_heads");
  model.copy("attention.indexer.key_length", "index_head_dim");
  model.copy("attention.indexer.top_k", "index_topk");
}

void glm_moe_dsa(Translation& model) {
  translate_indexed(model);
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
      {"deepseek2", "glm4_moe_lite", deepseek2, kGlmNames},
      {"deepseek32", "deepseek_v32", translate_indexed, kGlmNames},
      {"glm4moe", "glm4_moe", glm4_moe, kGlmNames},
      {"glm-dsa", "glm_moe_dsa", glm_moe_dsa, kGlmNames},
  });
  return kAll;
}

}  // namespace quire::gguf
