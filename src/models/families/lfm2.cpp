// LFM2: most layers are a short convolution between two gates, and the rest have attention. LFM2-MoE has experts.

#include <algorithm>

#include "models/config_values.h"
#include "models/families.h"
#include "models/moe_block.h"

namespace quire::families {
namespace {

int read_mlp_width(const Config& config, int stated) {
  if (!config.get("block_auto_adjust_ff_dim", true)) return stated;
  const int width = 2 * stated / 3;
  if (config.mentions("block_ffn_dim_multiplier") && !config.find<double>("block_ffn_dim_multiplier")) return width;
  const double scaled = width * read_positive(config, "block_ffn_dim_multiplier", 1);
  if (scaled < 1 || scaled > kLargestSize) config.reject("block_ffn_dim_multiplier", "gives an impossible width");
  return round_up(static_cast<int>(scaled), read_size(config, "block_multiple_of", 256));
}

void record_short_convolution(const Layer& layer, BufferId in, const Layer::Convolution& convolution) {
  Recorder& recorder = layer.recorder;
  const int width = layer.decoder.hidden;
  const BufferId parts =
      recorder.project(in, {layer.linear("conv.in_proj", 3 * width, width, convolution.bias)}, "gates");
  const ColumnSlice values{parts, 2 * width, width};
  recorder.add(op::Multiply{{parts, 0, width}, Activation::none, values, values});
  const ColumnSlice convolved = recorder.whole(layer.convolve(values, convolution));
  recorder.add(op::Multiply{{parts, width, width}, Activation::none, convolved, convolved});
  layer.output("conv.out_proj", convolved.buffer, layer.hidden, convolution.bias);
}

Decoder read_lfm2(const Config& config) {
  Decoder decoder{.intermediate = 12288,
                  .kv_heads = 8,
                  .context = 128000,
                  .rope_theta = 1e6,
                  .tied_embeddings = true,
                  .head_norms = true,
                  .final_norm = "embedding_norm"};
  decoder.read(config);
  decoder.epsilon = read_positive(config, "norm_eps", 1e-5);
  decoder.tied_embeddings = config.get("tie_embedding", decoder.tied_embeddings);
  return decoder;
}

Model lfm2_model(const Config& config, Decoder decoder, const MoeBlock& feed_forward) {
  const Layer::Convolution convolution{"conv.conv", read_taps(config, "conv_L_cache", 3),
                                       config.get("conv_bias", false)};
  const auto attending = config.find<std::vector<int>>("full_attn_idxs");
  const std::vector<bool> convolves =
      read_layer_types(config, {"layer_types", "conv", "full_attention"}, decoder.layer_count,
                       [&](int layer) { return attending && std::ranges::count(*attending, layer) == 0; });
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    if (convolves[layer])
      decoder.layers[layer] = {.recurrent = {op::Convolve::state_for(decoder.hidden, convolution.taps)}};
  }
  return stack(std::move(decoder), [=](const Layer& layer) {
    const BufferId in = layer.norm("operator_norm", layer.hidden);
    if (convolves[layer.index]) {
      record_short_convolution(layer, in, convolution);
    } else {
      layer.attention(in, layer.hidden, {.output = "out_proj", .query_norm = "q_layernorm", .key_norm = "k_layernorm"});
    }
    feed_forward.record(layer, layer.norm("ffn_norm", layer.hidden));
  });
}

}  // namespace

Model lfm2(const Config& config) {
  Decoder decoder = read_lfm2(config);
  decoder.intermediate = read_mlp_width(config, read_size(config, "block_ff_dim", decoder.intermediate));
  const MoeBlock all_dense{
      .mixture = {.names = kNumberedMlp}, .module = "feed_forward", .dense = std::vector(decoder.layer_count, true)};
  return lfm2_model(config, std::move(decoder), all_dense);
}

Model lfm2_moe(const Config& config) {
  Decoder decoder = read_lfm2(config);
  decoder.intermediate = read_size(config, "intermediate_size", 7168);
  const Routing routing{
      .chosen = 4, .scoring = Routing::Scoring::sigmoid, .normalized = config.get("norm_topk_prob", true)};
  MoeBlock block{.mixture = {32, read_size(config, "moe_intermediate_size", 1792), routing, kNumberedMlp},
                 .scale = read_positive(config, "routed_scaling_factor", 1),
                 .module = "feed_forward",
                 .choice_bias = config.get("use_expert_bias", true) ? "expert_bias" : ""};
  block.read_counts(config);
  block.read_dense_layers(config, decoder, config.get("num_dense_layers", 2));
  return lfm2_model(config, std::move(decoder), block);
}

}  // namespace quire::families
