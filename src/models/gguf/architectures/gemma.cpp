#include <algorithm>

#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void translate_gemma_ropes(Translation& model) {
  translate_rope(model, "rope_parameters.full_attention", 1e6);
  model.set("rope_parameters.sliding_attention.rope_theta", model.find<double>("rope.freq_base_swa").value_or(1e4));
}

void gemma3(Translation& model) {
  translate_sizes(model);
  translate_gemma_ropes(model);
  translate_windows(model, 6);
  // The converter drops this number. It is the size of a head in all published models but the 27B, with its 62 layers.
  const int heads = std::max(model.in_all_layers("attention.head_count"), 1);
  model.set("query_pre_attn_scalar",
            model.layers() == 62 ? model.get<int>("embedding_length") / heads : model.head_dim());
  if (const double scale = model.find<double>("attention.scale").value_or(0); scale > 0) {
    model.set("query_pre_attn_scalar", 1 / (scale * scale));
  }
}

/// The tensor `rope_freqs` stills the pairs that the full layers do not turn.
void gemma4(Translation& model) {
  translate_gemma_ropes(model);
  model.copy("attention.key_length_swa", "head_dim");
  model.copy_if_present("attention.shared_kv_layers", "num_kv_shared_layers");
  const std::vector<int> slides = translate_windows(model, 6);
  const std::vector<int> kv_heads = model.by_layer(kKvHeads);
  for (int layer = 0; layer < model.layers(); ++layer) {
    const std::string own = slides[layer] != 0 ? "" : fmt::format("per_layer_config.{}.", layer);
    model.set(own + "num_key_value_heads", kv_heads[layer]);
    if (slides[layer] == 0) model.copy("attention.key_length", own + "head_dim");
    if (model.layer_has(layer, "attn_k.weight") && !model.layer_has(layer, "attn_v.weight")) {
      model.set("attention_k_eq_v", true);
    }
  }
  const std::vector<int> widths = model.by_layer("feed_forward_length");
  model.set("intermediate_size", widths.front());
  model.set("use_double_wide_mlp", widths.back() != widths.front());

  const int input_width = model.find<int>("embedding_length_per_layer_input").value_or(0);
  model.set("hidden_size_per_layer_input", input_width);
  if (input_width != 0) model.set("vocab_size_per_layer_input", model.rows_of("per_layer_token_embd.weight"));
  if (!model.any_layer_has("ffn_gate_inp.weight")) return;
  model.set("enable_moe_block", true);
  translate_experts(model, "num_experts", "top_k_experts");
}

constexpr auto kGemmaNames = std::to_array<Rename>({
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"ffn_gate_inp.weight", "router.proj.weight"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    {"ffn_gate_exps", "experts.gate_proj"},
    {"ffn_up_exps", "experts.up_proj"},
    {"ffn_gate_up_exps", "experts.gate_up_proj"},
    {"ffn_down_exps", "experts.down_proj"},
    {"layer_output_scale.weight", "layer_scalar"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"per_layer_token_embd", "model.embed_tokens_per_layer"},
    {"per_layer_model_proj", "model.per_layer_model_projection"},
    {"per_layer_proj_norm", "model.per_layer_projection_norm"},
});

}  // namespace

std::span<const Architecture> gemma_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"gemma3", "gemma3_text", gemma3, kGemmaNames, {.norms_hold_offset = true}},
      {"gemma4", "gemma4_text", gemma4, kGemmaNames},
  });
  return kAll;
}

}  // namespace quire::gguf
