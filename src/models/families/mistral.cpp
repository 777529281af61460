// Mistral is Llama with a window. Ministral 3 scales its queries with their position, and Mixtral has experts.

#include "models/config_values.h"
#include "models/families.h"
#include "models/moe_block.h"

namespace quire::families {
namespace {

bool every_layer(int /*layer*/) {
  return true;
}

Decoder read_ministral3(const Config& config) {
  Decoder decoder{.kv_heads = 8, .head_dim = 128, .context = 262144, .epsilon = 1e-5};
  decoder.read_without_rope(config);
  decoder.read_windows(config, 0, every_layer);

  constexpr std::string_view kUsualRope = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
      "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})";
  const Config rope = rope_section(config).value_or(Config::parse(kUsualRope, "Ministral 3's usual rope"));
  const double theta = read_positive(config, "rope_theta", decoder.rope_theta);
  decoder.rope = decoder.window_rope = Rope::read(rope, {theta, decoder.head_dim, decoder.context});
  if (const double beta = rope.get("llama_4_scaling_beta", 0.0); beta != 0) {
    if (decoder.rope.head_dim() != decoder.head_dim) rope.reject("partial_rotary_factor", "must be 1");
    decoder.query_growth = {beta,
                            read_size(rope, "original_max_position_embeddings", decoder.context, kLongestContext)};
  }
  return decoder;
}

}  // namespace

Decoder read_mistral(const Config& config) {
  if (config.get<std::string>("model_type", "mistral") == "ministral3") return read_ministral3(config);
  Decoder decoder{.kv_heads = 8, .context = 131072};
  decoder.read(config);
  decoder.read_windows(config, 4096, every_layer);
  return decoder;
}

Model mistral(const Config& config) {
  return stack(read_mistral(config), pre_norm_layer);
}

Model mixtral(const Config& config) {
  Decoder decoder{.kv_heads = 8, .context = 131072, .epsilon = 1e-5, .rope_theta = 1e6};
  decoder.read(config);
  decoder.read_windows(config, 0, every_layer);
  MoeBlock block{.mixture = {8, decoder.intermediate, {.chosen = 2}, kNumberedMlp}, .module = "block_sparse_moe"};
  block.read_counts(config);
  return stack(std::move(decoder), moe_layer(std::move(block)));
}

}  // namespace quire::families
