// GLM has DeepSeek-V3's experts. GLM-4.5 to 4.7 have plain attention, GLM-4.7-Flash has latent attention, and GLM-5
// adds an indexer, which layers may share.

#include <algorithm>

#include "models/families.h"
#include "models/latent.h"

namespace quire::families {
namespace {

/// Which layers take the choice of an earlier layer's indexer. `index_topk_pattern` is a list or a string of letters.
std::vector<bool> read_shared_indexers(const Config& config, int layer_count) {
  const auto pattern = config.is_string("index_topk_pattern") ? config.get<std::string>("index_topk_pattern") : "";
  const bool pattern_may_list = pattern.empty() && !config.find<std::vector<std::string>>("indexer_types");
  const std::string_view key = pattern_may_list ? "index_topk_pattern" : "indexer_types";
  if (!pattern.empty() && std::ssize(pattern) != layer_count)
    config.reject("index_topk_pattern", "needs a letter for each layer");
  const int period = std::max(config.get("index_topk_freq", 1), 1);
  const std::int64_t offset = config.get("index_skip_topk_offset", 2);
  std::vector<bool> shared = read_layer_types(config, {key, "shared", "full"}, layer_count, [&](int layer) {
    return pattern.empty() ? std::max<std::int64_t>(layer - offset + 1, 0) % period != 0 : pattern[layer] == 'S';
  });
  if (shared.front()) config.reject("indexer_types", "must give the first layer an indexer of its own");
  return shared;
}

}  // namespace

Model glm4_moe(const Config& config) {
  Decoder decoder{.intermediate = 10944,
                  .kv_heads = 8,
                  .context = 131072,
                  .epsilon = 1e-5,
                  .rope_share = 0.5,
                  .qkv_bias = config.get("attention_bias", false),
                  .head_norms = config.get("use_qk_norm", false)};
  decoder.read(config);
  MoeBlock block{.mixture = {128, 1408, {.chosen = 8}}};
  block.read_as_deepseek(config);
  block.read_dense_layers(config, decoder, config.get("first_k_dense_replace", 1));
  return stack_with_mtp(decoder, moe_layer(std::move(block)), decoder.layers.back());
}

Model glm4_moe_lite(const Config& config) {
  Decoder decoder{.intermediate = 10240, .context = 202752, .epsilon = 1e-5};
  LatentAttention attention{
      .query_rank = 768, .plain_dim = 192, .value_dim = 256, .pairs_adjacent = config.get("rope_interleave", true)};
  attention.read(config, decoder);
  MoeBlock block{.mixture = {64, 1536, {.chosen = 4}}, .scale = 1.8};
  block.read_as_deepseek(config);
  block.read_dense_layers(config, decoder, 1);
  return stack_with_mtp(std::move(decoder), latent_layer(attention, std::move(block)), attention.memory(true));
}

Model glm_moe_dsa(const Config& config) {
  Decoder decoder{.intermediate = 12288, .context = 202752, .epsilon = 1e-5};
  LatentAttention attention{
      .query_rank = 2048, .plain_dim = 192, .value_dim = 256, .indexer = LatentAttention::Indexer{.heads = 32}};
  attention.read(config, decoder);
  const std::vector<bool> shared = read_shared_indexers(config, decoder.layer_count);
  for (int layer = 0; layer < decoder.layer_count; ++layer) decoder.layers[layer] = attention.memory(!shared[layer]);
  MoeBlock block{.mixture = {256, 2048, {.chosen = 8}}, .scale = 2.5};
  block.read_as_deepseek(config);
  block.read_dense_layers(config, decoder, config.get("first_k_dense_replace", 3));
  return stack_with_mtp(std::move(decoder), latent_layer(attention, std::move(block)), attention.memory(true));
}

}  // namespace quire::families
