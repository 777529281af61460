#include "models/gguf/architectures/common.h"

namespace quire::gguf {
namespace {

void gpt_oss(Translation& model) {
  translate_plain(model);
  translate_windows(model, 2);
  translate_experts(model, "num_local_experts", "num_experts_per_tok");
  model.set("rope_parameters.truncate", model.find<bool>("rope.scaling.yarn_truncate").value_or(false));
}

constexpr auto kGptOssNames = std::to_array<Rename>({
    {"attn_sinks.weight", "self_attn.sinks"},
    {"ffn_gate_inp", "mlp.router"},
});

}  // namespace

std::span<const Architecture> openai_architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({
      {"gpt-oss", "gpt_oss", gpt_oss, kGptOssNames},
  });
  return kAll;
}

}  // namespace quire::gguf
