// Llama, and the models that the converter treats as Llama: Mistral's and SmolLM3.

#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void translate_llama_like(Translation& model) {
  if (model.find<int>("rope.dimension_count").value_or(model.head_dim()) != model.head_dim()) {
    model.reject("rope.dimension_count", "must be the size of a head");
  }
  translate_plain(model);
  model.set("mlp_bias", model.any_layer_has("ffn_down.bias"));
  if (model.find<int>(kWindow).value_or(0) > 0) translate_windows(model, 0);
}

/// Mistral and Mixtral go by Llama's name.
void llama(Translation& model) {
  translate_llama_like(model);
  if (model.find<int>("expert_count").value_or(0) > 0) {
    model.set_text("model_type", "mixtral");
    model.copy("expert_count", "num_local_experts");
    model.copy("expert_used_count", "num_experts_per_tok");
  } else if (model.find<int>(kWindow).value_or(0) > 0) {
    model.set_text("model_type", "mistral");
  }
}

/// Mistral Small 3 has this name too, and neither YaRN nor a scale of its queries.
void ministral3(Translation& model) {
  translate_llama_like(model);
  if (const std::optional<double> overall = model.find<double>("rope.scaling.yarn_log_multiplier")) {
    model.set("rope_parameters.mscale", 1);
    model.set("rope_parameters.mscale_all_dim", *overall);
  }
  model.copy_if_present("attention.temperature_scale", "rope_parameters.llama_4_scaling_beta");
}

void smollm3(Translation& model) {
  translate_llama_like(model);
  model.set_list("no_rope_layers", read_pattern(model, "attention.rope_pattern", 4));
}

}  // namespace

std::span<const Architecture> llama_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"llama", "llama", llama, {}, {.rotary_pairs_adjacent = true}},
      {"mistral3", "ministral3", ministral3, {}, {.rotary_pairs_adjacent = true}},
      {"smollm3", "smollm3", smollm3, {}, {.rotary_pairs_adjacent = true}},
  });
  return kAll;
}

}  // namespace quire::gguf
