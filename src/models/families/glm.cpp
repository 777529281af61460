// GLM-5 and GLM-4.7-Flash: latent attention, and experts that sigmoids choose beside a shared one. GLM-5 adds an
// indexer.

#include <cmath>

#include "models/config_values.h"
#include "models/families.h"
#include "models/latent.h"
#include "models/mixture.h"

namespace quire::families {
namespace {

struct Glm {
  Decoder decoder;
  LatentAttention attention;
  MoeConfig mixture;
  double expert_scale = 1;
  int dense_layers = 0;
  int shared_experts = 1;
};

void read_attention(const Config& config, Glm& glm) {
  LatentAttention& attention = glm.attention;
  attention.kv_rank = read_size(config, "kv_lora_rank", 512, kMaxHeadDim);
  attention.plain_dim = read_size(config, "qk_nope_head_dim", 192, kMaxHeadDim);
  attention.rotary_dim = read_even_size(config, "qk_rope_head_dim", 64, kMaxHeadDim);
  attention.value_dim = read_size(config, "v_head_dim", 256, kMaxHeadDim);
  const bool direct = config.mentions("q_lora_rank") && !config.find<int>("q_lora_rank");
  attention.query_rank = direct ? 0 : read_size(config, "q_lora_rank", attention.query_rank);

  Decoder& decoder = glm.decoder;
  decoder.head_dim = attention.rotary_dim;
  decoder.read(config);
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", false);
  const std::optional<Config> rope = rope_section(config);
  decoder.rope = Rope::read(rope, {decoder.rope_theta, attention.rotary_dim, decoder.context});
  const bool scaled =
      rope && rope->get<std::string>("rope_type", rope->get<std::string>("type", "default")) != "default";
  const double gain =
      scaled ? 1 + 0.1 * rope->get("mscale_all_dim", 0.0) * std::log(std::max(rope->get("factor", 1.0), 1.0)) : 1;
  decoder.attention_scale = static_cast<float>(gain * gain / std::sqrt(attention.plain_dim + attention.rotary_dim));
}

void read_mixture(const Config& config, Glm& glm) {
  MoeConfig& mixture = glm.mixture;
  Routing& routing = mixture.routing;
  mixture.count = read_size(config, "n_routed_experts", config.get("num_experts", mixture.count), kMostExperts);
  mixture.inner = read_size(config, "moe_intermediate_size", mixture.inner);
  routing.scoring = Routing::Scoring::sigmoid;
  routing.normalized = config.get("norm_topk_prob", true);
  routing.groups = read_size(config, "n_group", 1, mixture.count);
  if (mixture.count % routing.groups != 0 || (routing.groups > 1 && routing.groups == mixture.count)) {
    config.reject("n_group", fmt::format("must divide the {} experts into groups of two or more", mixture.count));
  }
  routing.chosen_groups = read_size(config, "topk_group", 1, routing.groups);
  routing.chosen =
      read_size(config, "num_experts_per_tok", routing.chosen, mixture.count / routing.groups * routing.chosen_groups);
  glm.expert_scale = read_positive(config, "routed_scaling_factor", glm.expert_scale);
  glm.shared_experts = config.get("n_shared_experts", 1) == 0 ? 0 : read_size(config, "n_shared_experts", 1, 64);
}

void record_mixture(const Layer& layer, const Glm& glm, BufferId in) {
  MoeConfig mixture = glm.mixture;
  mixture.routing.bias = layer.recorder.vector(layer.floats("mlp.gate.e_score_correction_bias", {mixture.count}));
  mixture.routing.scales = layer.recorder.vector(std::vector(mixture.count, static_cast<float>(glm.expert_scale)));
  const BufferId scores = record_router(layer, in, {layer.linear("mlp.gate", mixture.count, layer.decoder.hidden)});
  record_experts(layer, mixture, load_experts(layer, "mlp.", mixture), {in, scores, layer.hidden});
  if (glm.shared_experts == 0) return;
  layer.mlp(in, layer.hidden, {.module = "mlp.shared_experts", .inner = glm.shared_experts * mixture.inner});
}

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

Model glm_model(const Config& config, Glm glm, const std::vector<bool>& shared_indexers) {
  read_mixture(config, glm);
  Decoder decoder = glm.decoder;
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    decoder.layers[layer] = glm.attention.memory(shared_indexers.empty() || !shared_indexers[layer]);
  }
  const std::vector<bool> dense = read_layer_types(config, {"mlp_layer_types", "dense", "sparse"}, decoder.layer_count,
                                                   [&](int layer) { return layer < glm.dense_layers; });
  return stack(std::move(decoder), [=](const Layer& layer) {
    glm.attention.record(layer, layer.norm("input_layernorm", layer.hidden));
    const BufferId in = layer.norm("post_attention_layernorm", layer.hidden);
    if (dense[layer.index]) return layer.mlp(in, layer.hidden);
    record_mixture(layer, glm, in);
  });
}

}  // namespace

Model glm4_moe_lite(const Config& config) {
  Glm glm{.decoder = {.intermediate = 10240, .context = 202752, .epsilon = 1e-5},
          .attention = {.query_rank = 768, .pairs_adjacent = config.get("rope_interleave", true)},
          .mixture = {64, 1536, {.chosen = 4}},
          .expert_scale = 1.8,
          .dense_layers = 1};
  read_attention(config, glm);
  return glm_model(config, std::move(glm), {});
}

Model glm_moe_dsa(const Config& config) {
  Glm glm{.decoder = {.intermediate = 12288, .context = 202752, .epsilon = 1e-5},
          .attention = {.query_rank = 2048},
          .mixture = {256, 2048, {.chosen = 8}},
          .expert_scale = 2.5,
          .dense_layers = config.get("first_k_dense_replace", 3)};
  read_attention(config, glm);
  const LatentAttention::Indexer indexer{read_size(config, "index_n_heads", 32, kMostHeads),
                                         read_size(config, "index_head_dim", 128, kMaxHeadDim),
                                         read_size(config, "index_topk", 2048, 1 << 20)};
  if (indexer.head_dim < glm.attention.rotary_dim) config.reject("index_head_dim", "is less than qk_rope_head_dim");
  glm.attention.indexer = indexer;
  config.ignore({"layer_types"});  // They all have one type.
  const std::vector<bool> shared = read_shared_indexers(config, glm.decoder.layer_count);
  return glm_model(config, std::move(glm), shared);
}

}  // namespace quire::families
