#include "models/mamba.h"

#include <algorithm>
#include <cmath>

namespace quire {
namespace {

Activation read_convolution_activation(const Config& config, std::string_view key) {
  const auto name = config.get<std::string>(key, "silu");
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  config.reject(key, fmt::format("is '{}', but must be silu, gelu or gelu_pytorch_tanh", name));
}

/// Normalises each group of `values` in place, with weights of its own. GGUF stores those as a row for each group.
void record_group_norm(const Layer& layer, const std::string& name, ColumnSlice values, int groups) {
  const int width = values.width / groups;
  const bool has_rows = layer.recorder.weights().shape(layer.prefix + name).size() == 2;
  const std::vector<float> weights =
      layer.floats(name, has_rows ? Weights::Shape{groups, width} : Weights::Shape{values.width});
  for (int first = 0; first < values.width; first += width) {
    const ColumnSlice group{values.buffer, values.offset + first, width};
    const std::vector<float> own(weights.begin() + first, weights.begin() + first + width);
    layer.recorder.add(op::Norm{group, layer.recorder.vector(own), static_cast<float>(layer.decoder.epsilon), group});
  }
}

}  // namespace

void Mamba::finish_reading(const Config& config, const Keys& keys) {
  if (heads % groups != 0) config.reject(keys.groups, fmt::format("does not divide the {} Mamba heads", heads));
  activation = read_convolution_activation(config, keys.activation);
  const auto limit = config.find<std::vector<double>>(keys.step_limit);
  if (!limit) return;
  if (limit->size() != 2 || limit->front() > limit->back() || limit->back() < 0) {
    config.reject(keys.step_limit, "must be the least and the greatest time step, such as [0.0, 100.0]");
  }
  const auto as_step = [](double value) { return std::clamp<double>(value, 0, std::numeric_limits<float>::max()); };
  least_step = static_cast<float>(as_step(limit->front()));
  most_step = static_cast<float>(as_step(limit->back()));
}

LayerMemory Mamba::memory() const {
  return {.recurrent = {op::Convolve::state_for(width() + 2 * groups * state_dim, taps),
                        op::SelectiveScan::state_for(heads, state_dim, head_dim)}};
}

void Mamba::record(const Layer& layer, const std::string& module, BufferId in, BufferId out) const {
  Recorder& recorder = layer.recorder;
  const int key_width = groups * state_dim;
  const int mixed_width = width() + 2 * key_width;

  // The rows are z, x, B, C and dt. An error in a time step stays in the state, so those few rows keep more bits.
  const int first_time = width() + mixed_width;
  const Projection rows = layer.linear(module + "in_proj", first_time + heads, layer.decoder.hidden, projection_bias);
  const BufferId inputs =
      recorder.project(in, {rows.take(0, first_time), rows.take(first_time, heads).with_extra_bits(2)}, "scan inputs");
  const BufferId mixed =
      layer.convolve({inputs, width(), mixed_width}, {module + "conv1d", taps, convolution_bias, activation});

  std::vector<float> rates = layer.floats(module + "A_log", {heads});
  if (!recorder.weights().conventions().decay_is_negated_exp) {
    for (float& rate : rates) rate = static_cast<float>(-std::exp(static_cast<double>(rate)));
  }
  const ColumnSlice scanned = recorder.whole(recorder.buffer("attended", width()));
  recorder.add(op::SelectiveScan{.state = layer.decoder.first_recurrent(layer.index) + 1,
                                 .key_dim = state_dim,
                                 .queries = {mixed, width() + key_width, key_width},
                                 .keys = {mixed, width(), key_width},
                                 .values = {mixed, 0, width()},
                                 .times = {inputs, first_time, heads},
                                 .rates = recorder.vector(rates),
                                 .time_bias = recorder.vector(layer.floats(module + "dt_bias", {heads})),
                                 .skips = recorder.vector(layer.floats(module + "D", {heads})),
                                 .least_step = least_step,
                                 .most_step = most_step,
                                 .out = scanned.buffer});
  recorder.add(op::Multiply{{inputs, 0, width()}, Activation::silu, scanned, scanned});
  record_group_norm(layer, module + "norm.weight", scanned, groups);
  layer.output(module + "out_proj", scanned.buffer, out, projection_bias);
}

}  // namespace quire
