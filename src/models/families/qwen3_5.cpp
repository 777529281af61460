// Qwen3.5 and 3.6: most layers are gated delta nets, and the rest have attention with a gate on its output.

#include <cmath>

#include "models/config_values.h"
#include "models/families.h"
#include "models/mixture.h"

namespace quire::families {
namespace {

struct DeltaNet {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;

  int key_width() const { return key_heads * key_dim; }
  int value_width() const { return value_heads * value_dim; }
  int mixed_width() const { return 2 * key_width() + value_width(); }
};

DeltaNet read_delta_net(const Config& config) {
  const DeltaNet net{read_size(config, "linear_num_key_heads", 16, kMostHeads),
                     read_size(config, "linear_num_value_heads", 32, kMostHeads),
                     read_even_size(config, "linear_key_head_dim", 128, kMaxHeadDim),
                     read_size(config, "linear_value_head_dim", 128, kMaxHeadDim),
                     read_taps(config, "linear_conv_kernel_dim", 4)};
  if (net.value_heads % net.key_heads != 0) {
    config.reject("linear_num_key_heads", fmt::format("does not divide the {} value heads", net.value_heads));
  }
  return net;
}

/// Gives each head a length of `length`. An RMS norm does that, once its epsilon and weights allow for the mean.
void record_length(Recorder& recorder, ColumnSlice heads, int dim, double length) {
  const VectorId weights = recorder.vector(std::vector(dim, static_cast<float>(length / std::sqrt(dim))));
  recorder.add(op::Norm{heads, weights, 1e-6F / static_cast<float>(dim), heads});
}

void record_delta_net(const Layer& layer, const DeltaNet& net, BufferId in) {
  Recorder& recorder = layer.recorder;
  const TensorSource::Conventions& conventions = recorder.weights().conventions();
  const auto linear = [&](const std::string& name, int rows) {
    return layer.linear("linear_attn.in_proj_" + name, rows, layer.decoder.hidden);
  };
  const BufferId wide =
      recorder.project(in, {linear("qkv", net.mixed_width()), linear("z", net.value_width())}, "delta inputs");
  const BufferId rates_in = recorder.project(in, {linear("a", net.value_heads), linear("b", net.value_heads)},
                                             "delta rates", Recorder::Precision::at_least_8_bits);
  const BufferId mixed =
      layer.convolve({wide, 0, net.mixed_width()}, {"linear_attn.conv1d", net.taps, false, Activation::silu});

  std::vector<float> rates = layer.floats("linear_attn.A_log", {net.value_heads});
  if (!conventions.decay_is_negated_exp) {
    for (float& rate : rates) rate = static_cast<float>(-std::exp(static_cast<double>(rate)));
  }
  const op::DeltaRule rule{.state = layer.decoder.first_recurrent(layer.index) + 1,
                           .key_dim = net.key_dim,
                           .queries = {mixed, 0, net.key_width()},
                           .keys = {mixed, net.key_width(), net.key_width()},
                           .values = {mixed, 2 * net.key_width(), net.value_width()},
                           .times = {rates_in, 0, net.value_heads},
                           .strengths = {rates_in, net.value_heads, net.value_heads},
                           .rates = recorder.vector(rates),
                           .time_bias = recorder.vector(layer.floats("linear_attn.dt_bias", {net.value_heads})),
                           .tiled = conventions.value_heads_tiled,
                           .out = recorder.buffer("attended", net.value_width())};
  record_length(recorder, rule.queries, net.key_dim, 1 / std::sqrt(net.key_dim));
  record_length(recorder, rule.keys, net.key_dim, 1);
  recorder.add(rule);

  // This norm alone is stored without an offset.
  const ColumnSlice out = recorder.whole(rule.out);
  const VectorId norm = recorder.vector(layer.floats("linear_attn.norm.weight", {net.value_dim}));
  recorder.add(op::Norm{out, norm, static_cast<float>(layer.decoder.epsilon), out});
  recorder.add(op::Multiply{{wide, net.mixed_width(), net.value_width()}, Activation::silu, out, out});
  layer.output("linear_attn.out_proj", rule.out, layer.hidden);
}

Model hybrid(const Config& config, Decoder decoder, std::function<void(const Layer&, BufferId in)> feed_forward) {
  const Config text = text_config(config);
  decoder.head_dim = 256;
  decoder.context = 32768;
  decoder.rope_share = 0.25;
  decoder.head_norms = true;
  decoder.norm_offset = 1;
  decoder.read(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", decoder.tied_embeddings);
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);

  decoder.rope.interleave_axes(rope_section(text), {11, 11, 10});
  std::optional<Encoder> encoder = qwen_encoder(config, decoder.hidden, 248056);

  const DeltaNet net = read_delta_net(text);
  const int period = read_size(text, "full_attention_interval", 4);
  const std::vector<bool> linear =
      read_layer_types(text, {"layer_types", "linear_attention", "full_attention"}, decoder.layer_count,
                       [&](int layer) { return (layer + 1) % period != 0; });
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    if (!linear[layer]) continue;
    decoder.layers[layer] = {.recurrent = {op::Convolve::state_for(net.mixed_width(), net.taps),
                                           op::DeltaRule::state_for(net.value_heads, net.key_dim, net.value_dim)}};
  }
  Model model = stack(std::move(decoder), [=, feed_forward = std::move(feed_forward)](const Layer& layer) {
    const BufferId in = layer.norm("input_layernorm", layer.hidden);
    if (linear[layer.index]) {
      record_delta_net(layer, net, in);
    } else {
      layer.attention(in, layer.hidden, {.gated = true});
    }
    feed_forward(layer, layer.norm("post_attention_layernorm", layer.hidden));
  });
  model.encoder = std::move(encoder);
  return model;
}

}  // namespace

Model qwen3_5(const Config& config) {
  return hybrid(config, {.kv_heads = 4}, [](const Layer& layer, BufferId in) { layer.mlp(in, layer.hidden); });
}

Model qwen3_5_moe(const Config& config) {
  const Config text = text_config(config);
  MoeConfig mixture{read_size(text, "num_experts", 256, kMostExperts), read_size(text, "moe_intermediate_size", 512)};
  mixture.routing.chosen = read_size(text, "num_experts_per_tok", 8, mixture.count);
  const int shared = read_size(text, "shared_expert_intermediate_size", 512);

  return hybrid(config, {.intermediate = shared, .kv_heads = 2}, [=](const Layer& layer, BufferId in) {
    const int hidden = layer.decoder.hidden;
    const BufferId scores = record_router(
        layer, in,
        {layer.linear("mlp.gate", mixture.count, hidden), layer.linear("mlp.shared_expert_gate", 1, hidden)});
    record_experts(layer, mixture, load_experts(layer, "mlp.", mixture), {in, scores, layer.hidden});
    layer.mlp(in, layer.hidden,
              {.module = "mlp.shared_expert", .inner = shared, .sigmoid_of = ColumnSlice{scores, mixture.count, 1}});
  });
}

}  // namespace quire::families
