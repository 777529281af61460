// MiniMax-M2: queries and keys are normalised across their heads, and sigmoids with a bias choose the experts.

#include "models/config_values.h"
#include "models/families.h"
#include "models/moe_block.h"

namespace quire::families {

Model minimax_m2(const Config& config) {
  Decoder decoder{.kv_heads = 8, .head_dim = 128, .context = 196608, .rope_theta = 5e6, .head_norms = true};
  decoder.read_without_rope(config);
  decoder.rope_share =
      static_cast<double>(read_size(config, "rotary_dim", decoder.head_dim, decoder.head_dim)) / decoder.head_dim;
  decoder.read_rope(config);
  // The publisher's code reads none of these, which are left from MiniMax-M1.
  config.ignore({"attn_type_list", "mlp_intermediate_size", "shared_moe_mode", "layernorm_full_attention_beta",
                 "layernorm_linear_attention_beta", "layernorm_mlp_beta"});

  MoeBlock block{
      .mixture = {256, decoder.intermediate, {.chosen = 8, .scoring = Routing::Scoring::sigmoid}, kNumberedMlp},
      .module = "block_sparse_moe",
      .choice_bias = "e_score_correction_bias"};
  block.read_counts(config);
  return stack(std::move(decoder), moe_layer(std::move(block), {.wide_norms = true}));
}

}  // namespace quire::families
