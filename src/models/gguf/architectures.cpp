#include "models/gguf/architectures.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "formats/gguf/projector_file.h"
#include "models/config_values.h"
#include "models/gguf/model.h"
#include "models/gguf/projector.h"
#include "models/gguf/translation.h"

namespace quire::gguf {
namespace {

constexpr std::string_view kKvHeads = "attention.head_count_kv";
constexpr std::string_view kWindow = "attention.sliding_window";
constexpr std::string_view kWindowPattern = "attention.sliding_window_pattern";

/// The converter writes either of two keys as `yarn_attn_factor`: `attention_factor`, which replaces the gain that YaRN
/// works out, or `attn_factor`, which multiplies it. A gain sharpens attention, so only a value above 1 is taken for
/// one.
void translate_yarn_gain(Translation& model, const std::string& section) {
  const double stated = model.find<double>("rope.scaling.yarn_attn_factor").value_or(1);
  const double value = stated * model.find<double>("rope.scaling.attn_factor").value_or(1);
  if (stated > 1) {
    model.set(section + ".attention_factor", value);
  } else if (value != 1) {
    model.set(section + ".attn_factor", value);
  }
}

/// Llama 3's scaling is not among these: it comes as the tensor `rope_freqs`.
void translate_rope(Translation& model, const std::string& section, double usual_theta) {
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", section, name); };
  model.set(key("rope_theta"), model.find<double>("rope.freq_base").value_or(usual_theta));
  const double factor =
      model.find<double>("rope.scaling.factor").value_or(model.find<double>("rope.scale_linear").value_or(0));
  const std::string_view type = model.find<std::string_view>("rope.scaling.type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    model.reject("rope.scaling.type", fmt::format("is '{}', but must be none, linear or yarn", shown(type)));
  }
  if (type == "none" || factor == 0) return;
  model.set_text(key("rope_type"), type);
  model.set(key("factor"), factor);
  model.copy_if_present("rope.scaling.original_context_length", key("original_max_position_embeddings"));
  if (type == "yarn") translate_yarn_gain(model, section);
  model.copy_if_present("rope.scaling.yarn_beta_fast", key("beta_fast"));
  model.copy_if_present("rope.scaling.yarn_beta_slow", key("beta_slow"));
  model.set(key("truncate"), model.find<bool>("rope.scaling.yarn_truncate").value_or(true));
}

/// What every family has.
void translate_outline(Translation& model) {
  if (!model.find<bool>("attention.causal").value_or(true)) {
    model.reject("attention.causal", "marks an embedding model, which cannot generate text");
  }
  model.set("vocab_size", model.rows_of("token_embd.weight"));
  model.set("tie_word_embeddings", !model.has_tensor("output.weight"));
  model.set("num_hidden_layers", model.layers());
  model.set("num_attention_heads", model.in_all_layers("attention.head_count"));
  model.set("attention_bias", model.any_layer_has("attn_output.bias"));
  model.copy("embedding_length", "hidden_size");
  model.copy("context_length", "max_position_embeddings");
  model.copy("attention.layer_norm_rms_epsilon", "rms_norm_eps");
  model.copy_if_present("final_logit_softcapping", "final_logit_softcapping");
}

void translate_sizes(Translation& model) {
  model.set("head_dim", model.head_dim());
  if (model.contains(kKvHeads)) model.set("num_key_value_heads", model.in_all_layers(kKvHeads));
  if (model.contains("feed_forward_length")) model.set("intermediate_size", model.in_all_layers("feed_forward_length"));
}

void translate_experts(Translation& model, std::string_view count_key, std::string_view chosen_key) {
  model.copy("expert_count", count_key);
  model.copy("expert_used_count", chosen_key);
  model.set("moe_intermediate_size", model.in_all_layers("expert_feed_forward_length"));
}

/// A flag for each layer, from a list of them or from the period with which a layer has none.
std::vector<int> read_pattern(const Translation& model, std::string_view key, int usual_period) {
  const std::vector<int> stated = model.find<std::vector<int>>(key).value_or(std::vector{usual_period});
  if (stated.size() != 1) return model.by_layer(key);
  std::vector<int> flags(model.layers());
  for (int layer = 0; layer < model.layers(); ++layer) flags[layer] = stated[0] <= 0 || (layer + 1) % stated[0] != 0;
  return flags;
}

std::vector<int> translate_windows(Translation& model, int usual_period) {
  const int window = model.find<int>(kWindow).value_or(0);
  std::vector<int> slides =
      window > 0 ? read_pattern(model, kWindowPattern, usual_period) : std::vector(model.layers(), 0);
  if (window > 0) model.set("sliding_window", window);
  model.set_by_layer("layer_types", slides, "sliding_attention", "full_attention");
  return slides;
}

void plain(Translation& model) {
  translate_sizes(model);
  translate_rope(model, "rope_parameters", 1e4);
}

/// Mistral goes by Llama's name.
void llama(Translation& model) {
  if (model.find<int>("expert_count").value_or(0) > 0)
    model.reject("expert_count", "marks Mixtral, which is not supported");
  if (model.find<int>("rope.dimension_count").value_or(model.head_dim()) != model.head_dim()) {
    model.reject("rope.dimension_count", "must be the size of a head");
  }
  plain(model);
  model.set("mlp_bias", model.any_layer_has("ffn_down.bias"));
  if (model.find<int>(kWindow).value_or(0) <= 0) return;
  model.set_text("model_type", "mistral");
  translate_windows(model, 0);
}

void qwen3_moe(Translation& model) {
  plain(model);
  translate_experts(model, "num_experts", "num_experts_per_tok");
  model.set("norm_topk_prob", model.find<bool>("expert_weights_norm").value_or(true));
  std::vector<int> dense;
  for (int layer = 0; layer < model.layers(); ++layer) {
    if (model.layer_has(layer, "ffn_down.weight")) dense.push_back(layer);
  }
  model.set("mlp_only_layers", fmt::format("[{}]", fmt::join(dense, ", ")));
}

/// The sections say how many pairs turn with time, row and column. A fourth number is not used.
void qwen3_vl(Translation& model) {
  plain(model);
  if (auto sections = model.find<std::vector<int>>("rope.dimension_sections")) {
    sections->resize(std::min<std::size_t>(sections->size(), 3));
    model.set("rope_parameters.mrope_section", fmt::format("[{}]", fmt::join(*sections, ", ")));
  }
}

void qwen3_5(Translation& model) {
  qwen3_vl(model);
  model.set("partial_rotary_factor", model.get<double>("rope.dimension_count") / std::max(model.head_dim(), 1));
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

void lfm2(Translation& model) {
  plain(model);
  model.copy("attention.layer_norm_rms_epsilon", "norm_eps");
  model.copy("shortconv.l_cache", "conv_L_cache");
  model.set("conv_bias", model.any_layer_has("shortconv.conv.bias"));
  model.set("block_auto_adjust_ff_dim", false);
  model.set_by_layer("layer_types", model.by_layer(kKvHeads), "full_attention", "conv");
}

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

void gpt_oss(Translation& model) {
  plain(model);
  translate_windows(model, 2);
  translate_experts(model, "num_local_experts", "num_experts_per_tok");
  model.set("rope_parameters.truncate", model.find<bool>("rope.scaling.yarn_truncate").value_or(false));
}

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

constexpr auto kGptOssNames = std::to_array<Rename>({
    {"attn_sinks.weight", "self_attn.sinks"},
    {"ffn_gate_inp", "mlp.router"},
});

constexpr auto kDeltaNetNames = std::to_array<Rename>({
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
});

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

constexpr TensorSource::Conventions kDeltaNetConventions{
    .norms_hold_offset = true, .decay_is_negated_exp = true, .value_heads_tiled = true};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"deepseek2", "glm4_moe_lite", glm4_moe_lite, kGlmNames},
    {"gemma3", "gemma3_text", gemma3, kGemmaNames, {.norms_hold_offset = true}},
    {"gemma4", "gemma4_text", gemma4, kGemmaNames},
    {"glm-dsa", "glm_moe_dsa", glm_moe_dsa, kGlmNames},
    {"gpt-oss", "gpt_oss", gpt_oss, kGptOssNames},
    {"lfm2", "lfm2", lfm2, kLfm2Names},
    {"llama", "llama", llama, {}, {.rotary_pairs_adjacent = true}},
    {"qwen2", "qwen2", plain},
    {"qwen3", "qwen3", plain},
    {"qwen35", "qwen3_5_text", qwen3_5, kDeltaNetNames, kDeltaNetConventions},
    {"qwen35moe", "qwen3_5_moe_text", qwen3_5_moe, kDeltaNetNames, kDeltaNetConventions},
    {"qwen3moe", "qwen3_moe", qwen3_moe},
    {"qwen3vl", "qwen3_vl_text", qwen3_vl},
});

}  // namespace

const Architecture& architecture_of(const Files& files) {
  constexpr std::string_view kKey = "general.architecture";
  const Metadata& metadata = files.metadata();
  refuse_projector(metadata);
  if (const auto type = metadata.get<std::string_view>("general.type", "model"); type != "model") {
    metadata.reject("general.type", fmt::format("is '{}'; give the file of the model itself", shown(type)));
  }
  if (constexpr std::string_view kRotated = "prism.hadamard.version"; metadata.contains(kRotated)) {
    metadata.reject(kRotated, "marks rotated weights, which are not supported");
  }
  const auto name = metadata.get<std::string_view>(kKey);
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  metadata.reject(kKey,
                  fmt::format("is '{}', which is not a supported architecture; choose a model of type {}", shown(name),
                              fmt::join(std::views::transform(kArchitectures, &Architecture::name), ", ")));
}

int count_layers(const Files& files) {
  const std::string_view name = architecture_of(files).name;
  const std::string key = fmt::format("{}.block_count", name);
  const std::int64_t layers = std::int64_t{files.metadata().get<int>(key)} -
                              files.metadata().get(fmt::format("{}.nextn_predict_layers", name), 0);
  if (layers < 1 || layers > kMostLayers) {
    files.metadata().reject(key, fmt::format("gives {} layers, but there must be from 1 to {}", layers, kMostLayers));
  }
  return static_cast<int>(layers);
}

Config read_config(const Files& files, const Projector* projector) {
  const Architecture& architecture = architecture_of(files);
  Translation model(files);
  model.set_text("model_type", architecture.model_type);
  translate_outline(model);
  architecture.translate(model);
  if (projector != nullptr) projector->extend(model);
  return model.finish();
}

}  // namespace quire::gguf
