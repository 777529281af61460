#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

/// Mistral goes by Llama's name.
void llama(Translation& model) {
  if (model.find<int>("expert_count").value_or(0) > 0)
    model.reject("expert_count", "marks Mixtral, which is not supported");
  if (model.find<int>("rope.dimension_count").value_or(model.head_dim()) != model.head_dim()) {
    model.reject("rope.dimension_count", "must be the size of a head");
  }
  translate_plain(model);
  model.set("mlp_bias", model.any_layer_has("ffn_down.bias"));
  if (model.find<int>(kWindow).value_or(0) <= 0) return;
  model.set_text("model_type", "mistral");
  translate_windows(model, 0);
}

}  // namespace

std::span<const Architecture> llama_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"llama", "llama", llama, {}, {.rotary_pairs_adjacent = true}},
  });
  return kAll;
}

}  // namespace quire::gguf
