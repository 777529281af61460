// Gemma 4 scales an image to a budget of tokens, and gives each patch a learned position for its column and one for its
// row. Its encoder's layers are much like the text model's. The unified models have none: a patch is a whole token.

#include <cmath>

#include "models/config_values.h"
#include "models/families.h"
#include "models/recipe.h"
#include "models/vision_transformer.h"

namespace quire::families {
namespace {

constexpr int kUsualBudget = 280;

struct Gemma4Layer {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int intermediate = 0;
  Activation activation = Activation::gelu_tanh;
  bool clipped = false;  ///< Each matrix has bounds for its inputs and for its outputs.
  Rope rope;

  static Projection linear(const Tower& layer, const std::string& module, int rows, int columns) {
    return layer.linear(layer.has(module + ".weight") ? module : module + ".linear", rows, columns, false);
  }

  /// Multiplies by `parts`, which are rows of `module`, into a buffer that is named for it.
  BufferId project(const Tower& layer, const std::string& module, BufferId in,
                   const std::vector<Projection>& parts) const {
    Recorder& recorder = layer.recorder;
    const auto clamp = [&](const char* side, BufferId from, BufferId to) {
      const auto bound = [&](const char* end) { return layer.floats(module + side + end, 1).front(); };
      recorder.add(op::Clamp{recorder.whole(from), bound("_min"), bound("_max"), recorder.whole(to)});
      return to;
    };
    if (clipped) in = clamp(".input", in, recorder.buffer("clipped", layer.width(in), Buffer::Rows::patches));
    const BufferId out = recorder.project(in, parts, module, Recorder::Precision::at_least_8_bits);
    return clipped ? clamp(".output", out, out) : out;
  }

  BufferId project(const Tower& layer, const std::string& module, BufferId in, int rows) const {
    return project(layer, module, in, {linear(layer, module, rows, layer.width(in))});
  }

  /// Queries, keys or values, normalised, with a head for each query. Each half of a stored head is a rope of its own;
  /// with its two middle quarters swapped, the head is one.
  BufferId make_heads(const Tower& layer, char kind, BufferId in) const {
    const bool turns = kind != 'v';
    const int count = kind == 'q' ? heads : kv_heads;
    const int quarter = head_dim / 4;
    const std::string module = fmt::format("self_attn.{}_proj", kind);
    const Projection stored = linear(layer, module, count * head_dim, layer.width(in));
    std::vector<Projection> parts;
    for (int head = 0; head < heads; ++head) {
      for (const int part : turns ? std::array{0, 2, 1, 3} : std::array{0, 1, 2, 3}) {
        parts.push_back(stored.take(head * count / heads * head_dim + part * quarter, quarter));
      }
    }
    const BufferId out = project(layer, module, in, parts);

    std::vector<float> norm =
        turns ? layer.floats(fmt::format("self_attn.{}_norm.weight", kind), head_dim) : std::vector<float>(head_dim, 1);
    const auto middle = norm.begin() + head_dim / 2;
    std::rotate(middle - quarter, middle, middle + quarter);
    layer.rms_norm(norm, out);
    if (turns) layer.recorder.rotate(layer.recorder.whole(out), head_dim, rope, RotaryTable::At::patches);
    return out;
  }

  void operator()(const Tower& layer) const {
    Recorder& recorder = layer.recorder;
    const auto add_branch = [&](const char* module, BufferId in, const char* norm) {
      recorder.add(op::Add{layer.norm(norm, project(layer, module, in, layer.width(layer.hidden))), layer.hidden});
    };
    BufferId in = layer.norm("input_layernorm", layer.hidden);
    const BufferId keys = make_heads(layer, 'k', in);
    const BufferId values = make_heads(layer, 'v', in);
    layer.store(recorder.whole(keys), recorder.whole(values));
    const BufferId queries = make_heads(layer, 'q', layer.norm("input_layernorm", layer.hidden));
    add_branch("self_attn.o_proj", layer.attend(queries, 1), "post_attention_layernorm");

    in = layer.norm("pre_feedforward_layernorm", layer.hidden);
    const ColumnSlice gate = recorder.whole(project(layer, "mlp.gate_proj", in, intermediate));
    const ColumnSlice inner = recorder.whole(project(layer, "mlp.up_proj", in, intermediate));
    recorder.add(op::Multiply{gate, activation, inner, inner});
    add_branch("mlp.down_proj", inner.buffer, "post_feedforward_layernorm");
  }
};

/// The pixels in the order that the weights take them in. Only llama.cpp's converter puts the channels first.
BufferId order_pixels(const Tower& tower, bool channels_first) {
  const BufferId out = tower.recorder.buffer("ordered", tower.width(tower.program.pixels), Buffer::Rows::patches);
  tower.transpose(tower.program.pixels, channels_first ? 1 : 3, out);
  return out;
}

/// The table holds the two axes one after the other, or by turns.
void add_axes(const Tower& tower, const std::string& name, int side) {
  Weights& weights = tower.recorder.weights();
  const int width = tower.width(tower.hidden);
  const Weights::Shape turns{side, 2, width};
  const bool by_turns = weights.shape(tower.prefix + name) == turns;
  Projection all{weights.float_rows(tower.prefix + name, by_turns ? turns : Weights::Shape{2, side, width})};
  all.rows.count = 2 * side;
  const auto parts = by_turns ? std::vector{all.take(0, side, 2), all.take(1, side, 2)} : std::vector{all};
  tower.recorder.add(op::AddBlend{tower.recorder.matrix(parts, width, Recorder::Precision::as_stored), tower.hidden});
}

void embed_gemma4_patches(const Tower& tower, int patch, int side, bool channels_first) {
  Recorder& recorder = tower.recorder;
  const Tower own = tower.within("patch_embedder");
  const BufferId pixels = order_pixels(own, channels_first);
  const int values = own.width(pixels);
  const int width = own.width(own.hidden);
  const auto all = [&](float value) { return recorder.vector(std::vector(values, value)); };
  recorder.add(op::Standardize{pixels, all(0.5F), all(2)});

  Projection matrix;
  if (channels_first) {
    matrix.rows = recorder.weights().float_rows(own.prefix + "input_proj.weight", {width, 3, patch, patch});
    matrix.rows.row_stride = values;
  } else {
    matrix = own.linear("input_proj", width, values, false);
  }
  recorder.add(op::MatMul{pixels, recorder.matrix({matrix}, values, Recorder::Precision::as_stored), own.hidden});
  add_axes(own, "position_embedding_table", side);
}

void embed_unified_patches(const Tower& tower, int side, bool channels_first) {
  Recorder& recorder = tower.recorder;
  const BufferId dense = recorder.buffer("dense", tower.width(tower.hidden), Buffer::Rows::patches);
  tower.project("patch_dense", tower.norm("patch_ln1", order_pixels(tower, channels_first)), dense);
  tower.norm("patch_ln2", dense, tower.hidden);
  add_axes(tower, "pos_embedding", side);
}

/// Takes a token into the text model's space.
void embed_soft_tokens(const Tower& tower, BufferId tokens, float epsilon, BufferId features) {
  const bool is_nested = tower.has("multimodal_embedder.embedding_projection.weight");
  Tower own = is_nested ? tower.within("multimodal_embedder") : tower.beside("embed_vision");
  own.epsilon = epsilon;
  own.rms_norm(std::vector<float>(own.width(tokens), 1), tokens);
  own.project("embedding_projection", tokens, features, false);
}

Vision read_gemma4_tokens(const Config& config) {
  return {.recipe = {.normalization = kNoNormalization},
          .token = config.get("image_token_id", 258880),
          .marks = {.open = config.get("boi_token_id", 255999), .close = config.get("eoi_token_id", 258882)},
          .stand_in = text_config(config).get("pad_token_id", 0)};
}

Gemma4Layer read_gemma4_layer(const Config& own) {
  Gemma4Layer layer{.heads = read_size(own, "num_attention_heads", 12, kMostHeads),
                    .kv_heads = read_size(own, "num_key_value_heads", 12, kMostHeads),
                    .head_dim = read_size(own, "head_dim", 64, kMaxHeadDim),
                    .intermediate = read_size(own, "intermediate_size", 3072),
                    .activation = read_activation(own, "hidden_activation", Activation::gelu_tanh),
                    .clipped = own.get("use_clipped_linears", false)};
  if (layer.heads % layer.kv_heads != 0) {
    own.reject("num_key_value_heads", fmt::format("does not divide the {} attention heads", layer.heads));
  }
  layer.rope = AxialRope{read_positive(own, "rope_theta", 100), layer.head_dim, {2, 1}}.read(own);
  return layer;
}

Encoder read_gemma4_tower(const Config& /*config*/, const Config& own, Vision vision, const Decoder& decoder) {
  vision.patch = read_size(own, "patch_size", 16, kLargestPatch);
  vision.merge = read_size(own, "pooling_kernel_size", 3, kLargestMerge);
  vision.positions = {PatchPositions::Kind::axes, read_size(own, "position_embedding_size", 10240)};
  vision.recipe.sizing = BudgetSizing{vision.patch * vision.merge, kUsualBudget};

  const Gemma4Layer layer = read_gemma4_layer(own);
  const bool channels_first = own.get("channels_first", false);
  const bool standardizes = own.get("standardize", false);
  VisionTransformer shape{
      .names = {.prefixes = {"model.vision_tower.", "vision_tower."},
                .patches = "patch_embedder.input_proj",
                .layers = "encoder.layers"},
      .hidden = read_size(own, "hidden_size", 768, kWidestEncoder),
      .intermediate = layer.intermediate,
      .layer_count = read_size(own, "num_hidden_layers", 16, kMostLayers),
      .heads = layer.heads,
      .head_dim = layer.head_dim,
      .norms = NormKind::rms,
      .epsilon = read_positive(own, "rms_norm_eps", 1e-6),
      .gated = true,
      .embed =
          [=](const Tower& tower) { embed_gemma4_patches(tower, vision.patch, vision.positions.side, channels_first); },
      .layer = layer,
      .feature_width = decoder.hidden};
  const auto record_features = [=](const Tower& tower, BufferId features) {
    const BufferId tokens = tower.pool(tower.hidden);
    const auto vector = [&](const char* name) {
      return tower.recorder.vector(tower.floats(name, tower.width(tokens)));
    };
    tower.recorder.add(op::Scale{tokens, std::sqrt(static_cast<float>(tower.width(tokens)))});
    if (standardizes) tower.recorder.add(op::Standardize{tokens, vector("std_bias"), vector("std_scale")});
    embed_soft_tokens(tower, tokens, tower.epsilon, features);
  };
  shape.feature_heads = {{shape.layer_count - 1, record_features}};
  return shape.describe(vision);
}

Encoder read_gemma4_embedder(const Config& /*config*/, const Config& own, Vision vision, const Decoder& decoder) {
  const int part = read_size(own, "patch_size", 16, kLargestPatch);
  const int side = read_size(own, "mm_posemb_size", 1120);
  vision.patch = part * read_size(own, "pooling_kernel_size", 3, kLargestPatch / part);
  vision.merge = 1;
  vision.positions = {PatchPositions::Kind::axes, side};
  vision.recipe.sizing = BudgetSizing{vision.patch, kUsualBudget};

  const bool channels_first = own.get("channels_first", false);
  const auto epsilon = static_cast<float>(read_positive(own, "rms_norm_eps", 1e-6));
  const auto record_features = [=](const Tower& tower, BufferId features) {
    embed_soft_tokens(tower, tower.merge(tower.norm("pos_norm", tower.hidden)), epsilon, features);
  };
  const VisionTransformer shape{
      .names = {.prefixes = {"model.vision_embedder.", "vision_embedder.", "model.embed_vision.", "embed_vision."},
                .patches = "patch_dense"},
      .hidden = read_size(own, "mm_embed_dim", 3840, kWidestEncoder),
      .epsilon = 1e-5,
      .embed = [=](const Tower& tower) { embed_unified_patches(tower, side, channels_first); },
      .feature_width = decoder.hidden,
      .feature_heads = {{-1, record_features}}};
  return shape.describe(vision);
}

}  // namespace

std::optional<Encoder> gemma4_encoder(const Config& config, const Decoder& decoder) {
  return gemma_encoder(config, read_gemma4_tokens(config), decoder, read_gemma4_tower);
}

std::optional<Encoder> gemma4_unified_encoder(const Config& config, const Decoder& decoder) {
  return gemma_encoder(config, read_gemma4_tokens(config), decoder, read_gemma4_embedder);
}

}  // namespace quire::families
