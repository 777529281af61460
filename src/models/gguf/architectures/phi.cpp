#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

/// LongRoPE's factors come as two tensors, which `stack` applies.
void phi3(Translation& model) {
  translate_sizes(model);
  translate_rotary_share(model);
  model.set("rope_parameters.rope_theta", model.find<double>("rope.freq_base").value_or(1e4));
  if (const int window = model.find<int>(kWindow).value_or(0); window > 0) model.set("sliding_window", window);
  if (!model.has_tensor("rope_factors_long.weight")) return;
  model.set_text("rope_parameters.rope_type", "longrope");
  model.set("rope_parameters.long_factor", 1);
  model.set("rope_parameters.short_factor", 1);
  model.copy("rope.scaling.original_context_length", "original_max_position_embeddings");
  model.copy_if_present("rope.scaling.attn_factor", "rope_parameters.attention_factor");
}

constexpr auto kPhiNames = std::to_array<Rename>({{"ffn_up", "mlp.gate_up_proj"}});

}  // namespace

std::span<const Architecture> phi_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"phi3", "phi3", phi3, kPhiNames},
  });
  return kAll;
}

}  // namespace quire::gguf
