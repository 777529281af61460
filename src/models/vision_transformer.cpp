// Each layer is two stages. The first keeps every patch's key and value; only then can the second attend. It makes its
// queries itself, so that nothing but the residual stream and one layer's keys and values lasts between steps.

#include "models/vision_transformer.h"

#include <algorithm>
#include <cmath>

#include "models/config_values.h"
#include "models/layers.h"

namespace quire {
namespace {

/// The frames of an image are all equal, so their weights add up. MLX stores the channels last, and GGUF each frame
/// as a tensor of its own.
MatrixId load_patch_embedding(const Tower& tower, const VisionTransformer& shape, int patch) {
  Weights& weights = tower.recorder.weights();
  const std::string name = tower.prefix + shape.names.patches + ".weight";
  const Weights::Shape stored = weights.shape(name);
  const bool channels_last = !stored.empty() && stored.back() == 3 && patch != 3;
  const int tensors = weights.has(name + ".1") ? shape.frames : 1;
  const std::size_t frames = shape.frames / tensors;
  const std::size_t area = static_cast<std::size_t>(patch) * patch;

  std::vector<float> summed(shape.hidden * 3 * area);
  for (int tensor = 0; tensor < tensors; ++tensor) {
    Weights::Shape expected{shape.hidden, shape.frames / tensors, patch, patch};
    expected.insert(channels_last ? expected.end() : expected.begin() + 1, 3);
    const std::vector<float> values = weights.floats(tensor == 0 ? name : fmt::format("{}.{}", name, tensor), expected);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const std::size_t channel = channels_last ? at % 3 : at / (frames * area) % 3;
      const std::size_t pixel = (channels_last ? at / 3 : at) % area;
      summed[(at / (3 * frames * area) * 3 + channel) * area + pixel] += values[at];
    }
  }
  const StoredRows rows{
      .data = reinterpret_cast<const std::byte*>(summed.data()), .row_stride = 3 * area, .count = shape.hidden};
  const std::vector<float> bias =
      shape.patch_bias ? tower.floats(shape.names.patches + ".bias", shape.hidden) : std::vector<float>();
  return tower.recorder.matrix({{rows, bias}}, 3 * patch * patch, Recorder::Precision::as_stored);
}

void embed_patches(const Tower& tower, const VisionTransformer& shape, const Vision& vision) {
  Recorder& recorder = tower.recorder;
  recorder.add(op::MatMul{tower.program.pixels, load_patch_embedding(tower, shape, vision.patch), tower.hidden});
  if (const int side = vision.positions.side; vision.positions.kind == PatchPositions::Kind::grid) {
    const Projection table = tower.linear(shape.names.positions, side * side, shape.hidden, false);
    recorder.add(op::AddBlend{recorder.matrix({table}, shape.hidden, Recorder::Precision::as_stored), tower.hidden});
  }
  if (!shape.names.patch_norm.empty()) tower.norm(shape.names.patch_norm, tower.hidden, tower.hidden);
}

void record_patch_attention(const Tower& layer, const VisionTransformer& shape, bool windowed) {
  Recorder& recorder = layer.recorder;
  const VisionTransformer::Names& names = shape.names;
  const int width = shape.hidden;
  const auto input = [&](int which) {
    if (names.fused_inputs.empty() || layer.has(names.inputs[which] + ".weight")) {
      return layer.linear(names.inputs[which], width, width, shape.layer_bias);
    }
    return layer.linear(names.fused_inputs, 3 * width, width, shape.layer_bias).take(which * width, width);
  };
  const auto rotary_input = [&](int which) {
    const Projection heads = input(which);
    if (!shape.rotary_pairs_adjacent_in_gguf || !recorder.weights().conventions().rotary_pairs_adjacent) {
      return std::vector{heads};
    }
    std::vector<Projection> parts;
    for (int row = 0; row < width; row += shape.head_dim) append_unpaired(heads.take(row, shape.head_dim), parts);
    return parts;
  };
  const auto project_and_rotate = [&](const std::vector<Projection>& parts) {
    const BufferId out = recorder.project(layer.norm(names.first_norm, layer.hidden), parts, "heads",
                                          Recorder::Precision::at_least_8_bits);
    if (shape.rope) recorder.rotate({out, 0, width}, shape.head_dim, *shape.rope, RotaryTable::At::patches);
    return out;
  };

  std::vector<Projection> parts = rotary_input(1);
  parts.push_back(input(2));
  const BufferId keys_and_values = project_and_rotate(parts);
  layer.store({keys_and_values, 0, width}, {keys_and_values, width, width});

  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  const BufferId attended = layer.attend(project_and_rotate(rotary_input(0)), scale, windowed);
  layer.project(names.output, attended, layer.hidden, shape.layer_bias);
}

void record_patch_mlp(const Tower& layer, const VisionTransformer& shape) {
  Recorder& recorder = layer.recorder;
  const VisionTransformer::Names& names = shape.names;
  const BufferId in = layer.norm(names.second_norm, layer.hidden);
  const ColumnSlice inner = recorder.whole(recorder.buffer("inner", shape.intermediate, Buffer::Rows::patches));
  layer.project(names.up, in, inner.buffer, shape.layer_bias);
  if (shape.gated) {
    const BufferId gate = recorder.buffer("gate", shape.intermediate, Buffer::Rows::patches);
    layer.project(names.gate, in, gate, shape.layer_bias);
    recorder.add(op::Multiply{recorder.whole(gate), shape.activation, inner, inner});
  } else {
    recorder.add(op::Activate{inner.buffer, shape.activation});
  }
  layer.project(names.down, inner.buffer, layer.hidden, shape.layer_bias);
}

bool is_windowed(const VisionTransformer& shape, const Vision& vision, int layer) {
  return vision.window > 0 && std::ranges::count(shape.unwindowed_layers, layer) == 0;
}

std::optional<EncoderProgram> record(Recorder& recorder, const VisionTransformer& shape, const Vision& vision) {
  const std::optional<std::string> prefix =
      recorder.weights().find_prefix(shape.names.prefixes, shape.names.patches + ".weight");
  if (!prefix) return std::nullopt;
  EncoderProgram program{.token_patches = vision.merge * vision.merge,
                         .piece_tokens = vision.piece_tokens(),
                         .attention = {shape.heads, shape.head_dim},
                         .pixels = recorder.buffer("pixels", 3 * vision.patch * vision.patch, Buffer::Rows::patches)};
  for (std::size_t set = 0; set < shape.feature_heads.size(); ++set) {
    program.features.push_back(
        recorder.buffer(fmt::format("features {}", set), shape.feature_width, Buffer::Rows::tile_merged));
  }
  const BufferId hidden = recorder.buffer("hidden", shape.hidden, Buffer::Rows::tile_patches);
  const Tower tower{recorder, program, *prefix, hidden, shape.norms, static_cast<float>(shape.epsilon)};
  const auto record_features_after = [&](int layer) {
    for (std::size_t set = 0; set < shape.feature_heads.size(); ++set) {
      if (shape.feature_heads[set].layer == layer) shape.feature_heads[set].record(tower, program.features[set]);
    }
  };

  if (shape.embed) {
    shape.embed(tower);
  } else {
    embed_patches(tower, shape, vision);
  }
  record_features_after(-1);
  if (shape.layer_count == 0) tower.end_stage();
  for (int index = 0; index < shape.layer_count; ++index) {
    const Tower layer = tower.within(fmt::format("{}.{}", shape.names.layers, index));
    if (shape.layer) {
      shape.layer(layer);
    } else {
      record_patch_attention(layer, shape, is_windowed(shape, vision, index));
      record_patch_mlp(layer, shape);
    }
    record_features_after(index);
    tower.end_stage();
  }
  return program;
}

}  // namespace

Activation read_activation(const Config& config, std::string_view key, Activation usual) {
  const std::optional<std::string> name = config.find<std::string>(key);
  if (!name) return usual;
  if (name == "gelu") return Activation::gelu;
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  config.reject(key, fmt::format("is '{}', but must be gelu_pytorch_tanh, gelu or silu", *name));
}

Rope AxialRope::read(const Config& config) const {
  if (head_dim % 4 != 0) {
    config.reject("head_dim", fmt::format("comes to {}, but must be a multiple of 4", head_dim));
  }
  const std::optional<Config> parameters = rope_section(config);
  const double base = parameters ? read_positive(*parameters, "rope_theta", theta) : theta;
  const std::vector<double> of_head = Rope::read(std::nullopt, {base, head_dim}).frequencies;
  Rope rope;
  for (int half = 0; half < 2; ++half) {
    for (std::size_t pair = alternating ? half : 0; pair < of_head.size(); pair += 2) {
      rope.frequencies.push_back(of_head[pair]);
      rope.axes.push_back(axes[half]);
    }
  }
  return rope;
}

void VisionTransformer::finish_reading(const Config& config) {
  activation = read_activation(config, "hidden_act", activation);
  head_dim = hidden / heads;
  if (hidden % heads != 0 || head_dim > kMaxHeadDim) {
    config.reject("hidden_size", fmt::format("must be {} heads of at most {} dimensions", heads, kMaxHeadDim));
  }
}

Encoder VisionTransformer::describe(Vision vision) const {
  vision.feature_floats = feature_width * static_cast<int>(feature_heads.size());
  const double patches = vision.merge * vision.merge;
  const double per_output = patches * hidden;
  const double attended = heads * head_dim;
  for (int index = 0; index < layer_count; ++index) {
    vision.stages.push_back({per_output * 2 * attended});
    vision.stages.push_back({per_output * (2 * attended + (gated ? 3.0 : 2.0) * intermediate),
                             patches * patches * 2 * attended, is_windowed(*this, vision, index)});
  }
  if (layer_count == 0) vision.stages.emplace_back();
  vision.stages.front().per_token += per_output * 3 * vision.patch * vision.patch;
  for (const FeatureHead& head : feature_heads) {
    vision.stages[std::max(2 * head.layer + 1, 0)].per_token += per_output * feature_width;
  }
  return {vision, [shape = *this, vision](Recorder& recorder) { return record(recorder, shape, vision); }};
}

}  // namespace quire
