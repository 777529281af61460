// Each layer is two stages. The first keeps every patch's key and value; only then can the second attend. It makes its
// queries itself, so that nothing but the residual stream and one layer's keys and values lasts between steps.

#include "models/vision_transformer.h"

#include <cmath>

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
  return tower.recorder.matrix({{rows, weights.floats(tower.prefix + shape.names.patches + ".bias", {shape.hidden})}},
                               3 * patch * patch, Recorder::Precision::as_stored);
}

void record_layer(const Tower& tower, const VisionTransformer& shape, int index, EncoderProgram& program) {
  Recorder& recorder = tower.recorder;
  const VisionTransformer::Names& names = shape.names;
  const std::string layer = fmt::format("{}.{}.", names.layers, index);
  const int width = shape.hidden;
  const auto input = [&](int which) {
    if (names.inputs.size() > 1) return tower.linear(layer + names.inputs[which], width, width);
    return tower.linear(layer + names.inputs.front(), 3 * width, width).take(which * width, width);
  };
  const auto project_and_rotate = [&](const std::vector<Projection>& parts) {
    const BufferId out = recorder.project(tower.norm(layer + names.first_norm, tower.hidden), parts, "heads",
                                          Recorder::Precision::at_least_8_bits);
    if (shape.rope) recorder.rotate({out, 0, width}, width / shape.heads, *shape.rope, RotaryTable::At::patches);
    return out;
  };

  const BufferId keys_and_values = project_and_rotate({input(1), input(2)});
  recorder.add(op::StorePatches{{keys_and_values, 0, width}, {keys_and_values, width, width}});
  program.stages.push_back(recorder.take_stage());

  const BufferId attended = recorder.buffer("attended", width, Buffer::Rows::patches);
  const float scale = 1 / std::sqrt(static_cast<float>(program.attention.head_dim));
  recorder.add(op::AttendPatches{recorder.whole(project_and_rotate({input(0)})), scale, attended});
  tower.project(layer + names.output, attended, tower.hidden);
  const BufferId inner = recorder.buffer("inner", shape.intermediate, Buffer::Rows::patches);
  tower.project(layer + names.fc1, tower.norm(layer + names.second_norm, tower.hidden), inner);
  recorder.add(op::Activate{inner, shape.activation});
  tower.project(layer + names.fc2, inner, tower.hidden);
  for (std::size_t set = 0; set < shape.feature_heads.size(); ++set) {
    if (shape.feature_heads[set].layer == index) shape.feature_heads[set].record(tower, program.features[set]);
  }
  program.stages.push_back(recorder.take_stage());
}

std::optional<EncoderProgram> record(Recorder& recorder, const VisionTransformer& shape, const Vision& vision) {
  const std::optional<std::string> prefix =
      recorder.weights().find_prefix(shape.names.prefixes, shape.names.patches + ".weight");
  if (!prefix) return std::nullopt;
  EncoderProgram program{.token_patches = vision.merge * vision.merge,
                         .piece_tokens = vision.piece_tokens(),
                         .attention = {shape.heads, shape.hidden / shape.heads},
                         .pixels = recorder.buffer("pixels", 3 * vision.patch * vision.patch, Buffer::Rows::patches)};
  for (std::size_t set = 0; set < shape.feature_heads.size(); ++set) {
    program.features.push_back(
        recorder.buffer(fmt::format("features {}", set), shape.feature_width, Buffer::Rows::tile_merged));
  }
  const Tower tower{recorder, *prefix, recorder.buffer("hidden", shape.hidden, Buffer::Rows::tile_patches),
                    program.token_patches, static_cast<float>(shape.epsilon)};
  recorder.add(op::MatMul{program.pixels, load_patch_embedding(tower, shape, vision.patch), tower.hidden});
  const Projection table =
      tower.linear(shape.names.positions, shape.table_side * shape.table_side, shape.hidden, false);
  recorder.add(op::AddBlend{recorder.matrix({table}, shape.hidden, Recorder::Precision::as_stored), tower.hidden});
  for (int layer = 0; layer < shape.layer_count; ++layer) record_layer(tower, shape, layer, program);
  return program;
}

}  // namespace

Projection Tower::linear(const std::string& module, int rows, int columns, bool bias) const {
  return recorder.weights().linear(prefix + module, rows, columns, bias);
}

BufferId Tower::norm(const std::string& module, BufferId in) const {
  const int width = recorder.whole(in).width;
  const BufferId out = in == hidden ? recorder.buffer("normed", width, Buffer::Rows::patches) : in;
  const auto vector = [&](const char* name) {
    return recorder.vector(recorder.weights().floats(prefix + module + name, {width}));
  };
  recorder.add(op::LayerNorm{recorder.whole(in), vector(".weight"), vector(".bias"), epsilon, recorder.whole(out)});
  return out;
}

BufferId Tower::merge(BufferId patches) const {
  const BufferId out = recorder.buffer("merged", recorder.whole(patches).width * token_patches, Buffer::Rows::merged);
  recorder.add(op::MergePatches{patches, out});
  return out;
}

void Tower::project(const std::string& module, BufferId in, BufferId out, bool bias) const {
  const int columns = recorder.whole(in).width;
  const MatrixId weight = recorder.matrix({linear(module, recorder.whole(out).width, columns, bias)}, columns,
                                          Recorder::Precision::at_least_8_bits);
  recorder.add(op::MatMul{in, weight, out, out == hidden});
}

void VisionTransformer::finish_reading(const Config& config) {
  const auto name = config.get<std::string>("hidden_act", "gelu_pytorch_tanh");
  if (name == "gelu") {
    activation = Activation::gelu;
  } else if (name == "silu") {
    activation = Activation::silu;
  } else if (name != "gelu_pytorch_tanh" && name != "gelu_new") {
    config.reject("hidden_act", fmt::format("is '{}', but must be gelu_pytorch_tanh, gelu or silu", name));
  }
  if (hidden % heads != 0 || hidden / heads > kMaxHeadDim) {
    config.reject("hidden_size", fmt::format("must be {} heads of at most {} dimensions", heads, kMaxHeadDim));
  }
}

Encoder VisionTransformer::describe(Vision vision) const {
  vision.feature_floats = feature_width * static_cast<int>(feature_heads.size());
  const double patches = vision.merge * vision.merge;
  const double width = hidden;
  for (int layer = 0; layer < layer_count; ++layer) {
    vision.stages.push_back({patches * width * 2 * width});
    vision.stages.push_back({patches * width * 2 * (width + intermediate), patches * patches * 2 * width});
  }
  vision.stages.front().per_token += patches * width * 3 * vision.patch * vision.patch;
  for (const FeatureHead& head : feature_heads)
    vision.stages[2 * head.layer + 1].per_token += patches * width * feature_width;
  vision.positions = {PatchPositions::Kind::grid, table_side};
  return {vision, [shape = *this, vision](Recorder& recorder) { return record(recorder, shape, vision); }};
}

}  // namespace quire
