// LFM2: most layers are a short convolution between two gates, and the rest have attention.

#include <algorithm>

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"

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

}  // namespace

Model lfm2(const Config& config) {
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
  decoder.intermediate = read_mlp_width(config, read_size(config, "block_ff_dim", decoder.intermediate));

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
    layer.mlp(layer.norm("ffn_norm", layer.hidden), layer.hidden,
              {.module = "feed_forward", .gate = "w1", .up = "w3", .down = "w2"});
  });
}

}  // namespace quire::families
