#include "models/layers.h"

namespace quire {

void Layer::norm(const std::string& name, int width, ColumnSlice in, ColumnSlice out) const {
  std::vector<float> weight = floats(name + ".weight", {width});
  if (!recorder.weights().conventions().norms_hold_offset) {
    for (float& value : weight) value += decoder.norm_offset;
  }
  recorder.add(op::Norm{in, recorder.vector(weight), static_cast<float>(decoder.epsilon), out});
}

BufferId Layer::norm(const std::string& name, BufferId in) const {
  const BufferId out = recorder.buffer("normed", decoder.hidden);
  norm(name, decoder.hidden, recorder.whole(in), recorder.whole(out));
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
  const auto matrix = [&](std::string_view part) {
    return recorder.matrix({linear(name(part), width, decoder.hidden, decoder.mlp_bias)}, decoder.hidden);
  };
  const ColumnSlice inner = recorder.whole(recorder.buffer("inner", width));
  recorder.add(op::GatedMatMul{in, matrix(options.gate), matrix(options.up), decoder.gating, inner.buffer});
  if (options.sigmoid_of) recorder.add(op::Multiply{*options.sigmoid_of, Activation::sigmoid, inner, inner});
  const Projection down = linear(name(options.down), decoder.hidden, width, decoder.mlp_bias).with_extra_bits(1);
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
