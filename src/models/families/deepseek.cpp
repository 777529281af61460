// DeepSeek-V3, which Kimi K2 repeats: latent attention, and experts that sigmoids choose beside a shared one. V3.2 adds
// an indexer.

#include "models/families.h"
#include "models/latent.h"

namespace quire::families {
namespace {

Model deepseek(const Config& config, int usual_context, LatentAttention attention) {
  Decoder decoder{.intermediate = 18432, .context = usual_context};
  attention.query_rank = 1536;
  attention.plain_dim = attention.value_dim = 128;
  attention.read(config, decoder);
  MoeBlock block{.mixture = {256, 2048, {.chosen = 8, .groups = 8, .chosen_groups = 4}}, .scale = 2.5};
  block.read_as_deepseek(config);
  block.read_dense_layers(config, decoder, config.get("first_k_dense_replace", 3));
  return stack_with_mtp(std::move(decoder), latent_layer(attention, std::move(block)), attention.memory(true));
}

}  // namespace

Model deepseek_v3(const Config& config) {
  return deepseek(config, 4096, {.pairs_adjacent = config.get("rope_interleave", true)});
}

Model deepseek_v32(const Config& config) {
  return deepseek(config, 163840, {.indexer = LatentAttention::Indexer{.heads = 64, .pairs_adjacent = false}});
}

}  // namespace quire::families
