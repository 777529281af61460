#include "models/moe_block.h"

#include <algorithm>

#include "models/config_values.h"

namespace quire {

void MoeBlock::read_counts(const Config& config) {
  const std::string_view key = config.find<int>("num_experts") ? "num_experts" : "num_local_experts";
  config.ignore({"num_local_experts"});
  mixture.count = read_size(config, key, mixture.count, kMostExperts);
  mixture.routing.chosen = read_size(config, "num_experts_per_tok", mixture.routing.chosen, mixture.count);
}

void MoeBlock::read_as_deepseek(const Config& config) {
  Routing& routing = mixture.routing;
  const int aliased = config.get("num_experts", config.get("num_local_experts", mixture.count));
  mixture.count = read_size(config, "n_routed_experts", aliased, kMostExperts);
  mixture.inner = read_size(config, "moe_intermediate_size", mixture.inner);
  routing.scoring = Routing::Scoring::sigmoid;
  routing.normalized = config.get("norm_topk_prob", true);
  routing.groups = read_size(config, "n_group", routing.groups, mixture.count);
  if (mixture.count % routing.groups != 0 || (routing.groups > 1 && routing.groups == mixture.count)) {
    config.reject("n_group", fmt::format("must divide the {} experts into groups of two or more", mixture.count));
  }
  routing.chosen_groups = read_size(config, "topk_group", routing.chosen_groups, routing.groups);
  routing.chosen =
      read_size(config, "num_experts_per_tok", routing.chosen, mixture.count / routing.groups * routing.chosen_groups);
  scale = read_positive(config, "routed_scaling_factor", scale);
  choice_bias = "gate.e_score_correction_bias";
  if (config.get("n_shared_experts", 1) != 0)
    shared_inner = read_size(config, "n_shared_experts", 1, 64) * mixture.inner;
}

void MoeBlock::read_dense_layers(const Config& config, const Decoder& decoder, int count) {
  dense = read_layer_types(config, {"mlp_layer_types", "dense", "sparse"}, decoder.layer_count,
                           [&](int layer) { return layer < count; });
}

void MoeBlock::read_sparse_step(const Config& config, const Decoder& decoder) {
  const int period = read_size(config, "decoder_sparse_step", 1);
  const auto listed = config.get<std::vector<int>>("mlp_only_layers", {});
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    dense.push_back((layer + 1) % period != 0 || std::ranges::count(listed, layer) != 0);
  }
}

BufferId MoeBlock::record_routed(const Layer& layer, BufferId in, BufferId expert_in, BufferId out) const {
  const std::string outer = layer.has("mlp.gate") ? "mlp." : module + ".";
  const auto name = [&](std::string_view part) { return fmt::format("{}{}", outer, part); };
  MoeConfig routed = mixture;
  if (!choice_bias.empty())
    routed.routing.bias = layer.recorder.vector(layer.floats(name(choice_bias), {routed.count}));
  if (scale != 1) routed.routing.scales = layer.recorder.vector(std::vector(routed.count, static_cast<float>(scale)));

  std::vector<Projection> rows{layer.linear(name(router), routed.count, layer.decoder.hidden)};
  if (!shared_gate.empty()) rows.push_back(layer.linear(name(shared_gate), 1, layer.decoder.hidden));
  const BufferId scores = record_router(layer, in, rows);
  record_experts(layer, routed, load_experts(layer, outer, routed), {expert_in, scores, out});
  return scores;
}

void MoeBlock::record(const Layer& layer, BufferId in) const {
  // An MTP layer is of the last one's kind.
  if (!dense.empty() && dense[std::min<std::size_t>(layer.index, dense.size() - 1)])
    return layer.mlp(in, layer.hidden, {.module = module, .names = mixture.names});
  const BufferId scores = record_routed(layer, in, in, layer.hidden);
  if (shared_inner == 0) return;
  MlpOptions options{fmt::format("{}.{}", module, shared), shared_inner, mixture.names};
  if (!shared_gate.empty()) options.sigmoid_of = ColumnSlice{scores, mixture.count, 1};
  layer.mlp(in, layer.hidden, options);
}

RecordLayer moe_layer(MoeBlock block, const AttentionOptions& attention) {
  return [block = std::move(block), attention](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden, attention);
    block.record(layer, layer.norm("post_attention_layernorm", layer.hidden));
  };
}

}  // namespace quire
