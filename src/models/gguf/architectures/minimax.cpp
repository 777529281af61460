#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void minimax_m2(Translation& model) {
  translate_plain(model);
  require_sigmoid_router(model);
  model.copy("rope.dimension_count", "rotary_dim");
  model.copy("expert_count", "num_local_experts");
  model.copy("expert_used_count", "num_experts_per_tok");
}

constexpr auto kMiniMaxNames = std::to_array<Rename>({{"exp_probs_b.bias", "mlp.e_score_correction_bias"}});

}  // namespace

std::span<const Architecture> minimax_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"minimax-m2", "minimax_m2", minimax_m2, kMiniMaxNames},
  });
  return kAll;
}

}  // namespace quire::gguf
