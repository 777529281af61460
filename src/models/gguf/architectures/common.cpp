#include "models/gguf/architectures/common.h"

#include <algorithm>

namespace quire::gguf {
namespace {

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

}  // namespace

void translate_sizes(Translation& model) {
  model.set("head_dim", model.head_dim());
  if (model.contains(kKvHeads)) model.set("num_key_value_heads", model.in_all_layers(kKvHeads));
  if (model.contains("feed_forward_length")) model.set("intermediate_size", model.in_all_layers("feed_forward_length"));
}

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

void translate_plain(Translation& model) {
  translate_sizes(model);
  translate_rope(model, "rope_parameters", 1e4);
}

void translate_experts(Translation& model, std::string_view count_key, std::string_view chosen_key) {
  model.copy("expert_count", count_key);
  model.copy("expert_used_count", chosen_key);
  model.set("moe_intermediate_size", model.in_all_layers("expert_feed_forward_length"));
}

void require_sigmoid_router(const Translation& model) {
  constexpr int kSigmoid = 2;
  if (model.find<int>("expert_gating_func").value_or(kSigmoid) != kSigmoid) {
    model.reject("expert_gating_func", "is not the sigmoid, the only one supported for this architecture");
  }
}

void translate_deepseek_experts(Translation& model) {
  require_sigmoid_router(model);
  translate_experts(model, "n_routed_experts", "num_experts_per_tok");
  model.copy("expert_shared_count", "n_shared_experts");
  model.copy_if_present("expert_group_count", "n_group");
  model.copy_if_present("expert_group_used_count", "topk_group");
  model.set("norm_topk_prob", model.find<bool>("expert_weights_norm").value_or(false));
  model.set("routed_scaling_factor", model.find<double>("expert_weights_scale").value_or(1));
}

void translate_rotary_share(Translation& model) {
  model.set("partial_rotary_factor", model.get<double>("rope.dimension_count") / std::max(model.head_dim(), 1));
}

int mamba_head_dim(const Translation& model) {
  return model.get<int>("ssm.inner_size") / std::max(model.get<int>("ssm.time_step_rank"), 1);
}

std::vector<int> translate_windows(Translation& model, int usual_period) {
  const int window = model.find<int>(kWindow).value_or(0);
  std::vector<int> slides =
      window > 0 ? read_pattern(model, kWindowPattern, usual_period) : std::vector(model.layers(), 0);
  if (window > 0) model.set("sliding_window", window);
  model.set_by_layer("layer_types", slides, "sliding_attention", "full_attention");
  return slides;
}

std::vector<int> read_pattern(const Translation& model, std::string_view key, int usual_period) {
  const std::vector<int> stated = model.find<std::vector<int>>(key).value_or(std::vector{usual_period});
  if (stated.size() != 1) return model.by_layer(key);
  std::vector<int> flags(model.layers());
  for (int layer = 0; layer < model.layers(); ++layer) flags[layer] = stated[0] <= 0 || (layer + 1) % stated[0] != 0;
  return flags;
}

}  // namespace quire::gguf
