#include "models/delta_net.h"

#include <cmath>
#include <numeric>

#include "models/config_values.h"
#include "spec/kv_format.h"

namespace quire {
namespace {

/// Gives each head a length of `length`. An RMS norm does that, once its epsilon and weights allow for the mean.
void record_length(Recorder& recorder, ColumnSlice heads, int dim, double length) {
  const VectorId weights = recorder.vector(std::vector(dim, static_cast<float>(length / std::sqrt(dim))));
  recorder.add(op::Norm{heads, weights, 1e-6F / static_cast<float>(dim), heads});
}

/// Reads a matrix that has runs of these `sizes` for each key head. Gives every head's run for each size in `order`.
std::vector<Projection> read_by_key_head(const Layer& layer, const DeltaNet& net, const std::string& name,
                                         const std::vector<int>& sizes, std::initializer_list<int> order) {
  const int head_rows = std::reduce(sizes.begin(), sizes.end());
  const Projection all = layer.linear("linear_attn.in_proj_" + name, net.key_heads * head_rows, layer.decoder.hidden);
  std::vector<Projection> parts;
  for (const int run : order) {
    const int first = std::reduce(sizes.begin(), sizes.begin() + run);
    for (int head = 0; head < net.key_heads; ++head) parts.push_back(all.take(head * head_rows + first, sizes[run]));
  }
  return parts;
}

Projection read_delta_input(const Layer& layer, const std::string& name, int rows) {
  return layer.linear("linear_attn.in_proj_" + name, rows, layer.decoder.hidden);
}

/// Queries, keys, values and the output's gates. Converters may have parted them.
std::vector<Projection> read_wide_inputs(const Layer& layer, const DeltaNet& net) {
  if (!net.fused || layer.has("linear_attn.in_proj_qkv")) {
    return {read_delta_input(layer, "qkv", net.mixed_width()), read_delta_input(layer, "z", net.value_width())};
  }
  const int values = net.value_width() / net.key_heads;
  return read_by_key_head(layer, net, "qkvz", {net.key_dim, net.key_dim, values, values}, {0, 1, 2, 3});
}

/// Times and then strengths.
std::vector<Projection> read_rate_inputs(const Layer& layer, const DeltaNet& net) {
  if (!net.fused) return {read_delta_input(layer, "a", net.value_heads), read_delta_input(layer, "b", net.value_heads)};
  const int heads = net.value_heads / net.key_heads;
  return read_by_key_head(layer, net, "ba", {heads, heads}, {1, 0});
}

}  // namespace

DeltaNet DeltaNet::read(const Config& config) {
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

LayerMemory DeltaNet::memory() const {
  return {.recurrent = {op::Convolve::state_for(mixed_width(), taps),
                        op::DeltaRule::state_for(value_heads, key_dim, value_dim)}};
}

void DeltaNet::record(const Layer& layer, BufferId in) const {
  Recorder& recorder = layer.recorder;
  const TensorSource::Conventions& conventions = recorder.weights().conventions();
  const BufferId wide = recorder.project(in, read_wide_inputs(layer, *this), "delta inputs");
  const BufferId rates_in =
      recorder.project(in, read_rate_inputs(layer, *this), "delta rates", Recorder::Precision::at_least_8_bits);
  const BufferId mixed =
      layer.convolve({wide, 0, mixed_width()}, {"linear_attn.conv1d", taps, false, Activation::silu});

  std::vector<float> rates = layer.floats("linear_attn.A_log", {value_heads});
  if (!conventions.decay_is_negated_exp) {
    for (float& rate : rates) rate = static_cast<float>(-std::exp(static_cast<double>(rate)));
  }
  const op::DeltaRule rule{.state = layer.decoder.first_recurrent(layer.index) + 1,
                           .key_dim = key_dim,
                           .queries = {mixed, 0, key_width()},
                           .keys = {mixed, key_width(), key_width()},
                           .values = {mixed, 2 * key_width(), value_width()},
                           .times = {rates_in, 0, value_heads},
                           .strengths = {rates_in, value_heads, value_heads},
                           .rates = recorder.vector(rates),
                           .time_bias = recorder.vector(layer.floats("linear_attn.dt_bias", {value_heads})),
                           .tiled = conventions.value_heads_tiled,
                           .out = recorder.buffer("attended", value_width())};
  record_length(recorder, rule.queries, key_dim, 1 / std::sqrt(key_dim));
  record_length(recorder, rule.keys, key_dim, 1);
  recorder.add(rule);

  // This norm alone is stored without an offset.
  const ColumnSlice out = recorder.whole(rule.out);
  const VectorId norm = recorder.vector(layer.floats("linear_attn.norm.weight", {value_dim}));
  recorder.add(op::Norm{out, norm, static_cast<float>(layer.decoder.epsilon), out});
  recorder.add(op::Multiply{{wide, mixed_width(), value_width()}, Activation::silu, out, out});
  layer.output("linear_attn.out_proj", rule.out, layer.hidden);
}

}  // namespace quire
