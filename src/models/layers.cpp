#include "models/layers.h"

namespace quire {

namespace {

VectorId norm_weights(const Layer& layer, const std::string& name, int width, float gain) {
  const bool adds_offset = !layer.recorder.weights().conventions().norms_hold_offset;
  std::vector<float> weights = layer.floats(name + ".weight", {width});
  for (float& weight : weights) weight = (adds_offset ? weight + layer.decoder.norm_offset : weight) * gain;
  return layer.recorder.vector(weights);
}

}  // namespace

void Layer::norm(const std::string& name, int width, ColumnSlice in, ColumnSlice out) const {
  recorder.add(op::Norm{in, norm_weights(*this, name, width, 1), static_cast<float>(decoder.epsilon), out});
}

void Layer::norm_stream(const std::string& name, BufferId in, BufferId out, float gain) const {
  const auto epsilon = static_cast<float>(decoder.epsilon / decoder.residual_scale / decoder.residual_scale);
  recorder.add(
      op::Norm{recorder.whole(in), norm_weights(*this, name, decoder.hidden, gain), epsilon, recorder.whole(out)});
}

BufferId Layer::norm(const std::string& name, BufferId in) const {
  const BufferId out = recorder.buffer("normed", decoder.hidden);
  norm_stream(name, in, out);
  return out;
}

void Layer::output(const std::string& module, BufferId in, BufferId out, bool bias) const {
  const int columns = recorder.whole(in).width;
  recorder.add(
      op::MatMul{in, recorder.matrix({linear(module, decoder.hidden, columns, bias)}, columns), out, out == hidden});
}

void Layer::mlp(BufferId in, BufferId out, const MlpOptions& options) const {
  const int width = options.inner == 0 ? decoder.intermediate : options.inner;
  const auto name = [&](std::string_view part) { return fmt::format("{}.{}", options.module, part); };
  const MlpNames names = has(name("gate_proj")) ? MlpNames() : options.names;
  const auto matrix = [&](std::string_view part, int half) {
    const Projection all = linear(name(part), names.fused ? 2 * width : width, decoder.hidden, decoder.mlp_bias);
    return recorder.matrix({all.take(names.fused ? half * width : 0, width)}, decoder.hidden);
  };
  const ColumnSlice inner = recorder.whole(recorder.buffer("inner", width));
  const MatrixId gate = matrix(names.gate, 0);
  recorder.add(op::GatedMatMul{in, gate, names.ungated() ? gate : matrix(names.up, 1), decoder.gating, inner.buffer});
  if (options.sigmoid_of) recorder.add(op::Multiply{*options.sigmoid_of, Activation::sigmoid, inner, inner});
  const Projection down = linear(name(names.down), decoder.hidden, width, decoder.mlp_bias).with_extra_bits(1);
  recorder.add(op::MatMul{inner.buffer, recorder.matrix({down}, width), out, out == hidden});
}

BufferId Layer::convolve(ColumnSlice in, const Convolution& convolution) const {
  const std::vector<float> by_column = floats(convolution.module + ".weight", {in.width, 1, convolution.taps});
  std::vector<float> by_tap(by_column.size());
  for (std::size_t at = 0; at < by_column.size(); ++at) {
    by_tap[at % convolution.taps * in.width + at / convolution.taps] = by_column[at];
  }
  const std::vector<float> bias =
      convolution.bias ? floats(convolution.module + ".bias", {in.width}) : std::vector<float>(in.width);
  const BufferId out = recorder.buffer("convolved", in.width);
  recorder.add(op::Convolve{decoder.first_recurrent(index), in, recorder.vector(by_tap), recorder.vector(bias),
                            convolution.activation, out});
  return out;
}

void pre_norm_layer(const Layer& layer) {
  layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
  layer.mlp(layer.norm("post_attention_layernorm", layer.hidden), layer.hidden);
}

void append_unpaired(const Projection& paired, std::vector<Projection>& parts) {
  for (const int first : {0, 1}) parts.push_back(paired.take(first, paired.rows.count / 2, 2));
}

}  // namespace quire
