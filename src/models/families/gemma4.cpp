// Gemma 4's text model. Full layers have wider heads than window layers, the last layers attend to earlier layers' keys
// and values, each layer may get an input of its own for each token, and experts may work beside the MLP.

#include <cmath>
#include <numbers>

#include "models/config_values.h"
#include "models/families.h"
#include "models/mixture.h"

namespace quire::families {
namespace {

struct Gemma4 {
  int input_width = 0;  ///< Of each layer's own input. 0 for none.
  int input_vocabulary = 0;
  bool keys_as_values = false;  ///< In full layers.
  bool wide_alias_mlp = false;
  std::optional<MoeConfig> mixture;
  std::vector<std::optional<int>> alias_of;
};

LayerState read_full_state(const Config& config, const Decoder& decoder, bool keys_as_values) {
  LayerState state{decoder.kv_heads, decoder.head_dim};
  if (const std::optional<Config> by_layer = config.section("per_layer_config")) {
    // Only the full layers are listed, and all alike.
    const std::vector<std::string> layers = by_layer->keys();
    const std::optional<Config> own = layers.empty() ? std::nullopt : by_layer->section(layers.back());
    if (own) {
      state = {read_size(*own, "num_key_value_heads", state.kv_heads),
               read_even_size(*own, "head_dim", state.head_dim, kMaxHeadDim)};
    }
  } else {
    state.head_dim = read_even_size(config, "global_head_dim", 512, kMaxHeadDim);
    if (keys_as_values) state.kv_heads = read_size(config, "num_global_key_value_heads", state.kv_heads);
  }
  if (decoder.heads % state.kv_heads != 0) {
    config.reject("num_global_key_value_heads", fmt::format("does not divide the {} attention heads", decoder.heads));
  }
  return state;
}

void read_layers(const Config& config, int usual_window, Decoder& decoder, Gemma4& gemma) {
  decoder.read_windows(config, usual_window, [](int layer) { return (layer + 1) % 6 != 0; });
  const LayerState full = read_full_state(config, decoder, gemma.keys_as_values);
  const std::optional<Config> ropes = config.section("rope_parameters");
  const Config usual_full = Config::parse(R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})", "");
  decoder.rope =
      Rope::read(ropes ? ropes->section("full_attention") : usual_full, {1e6, full.head_dim, decoder.context});
  decoder.window_rope =
      Rope::read(ropes ? ropes->section("sliding_attention") : std::nullopt, {1e4, decoder.head_dim, decoder.context});

  const int own_layers = decoder.layer_count - std::max(config.get("num_kv_shared_layers", 0), 0);
  std::array<std::optional<int>, 2> latest;  // With a window, and without.
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    std::vector<LayerState>& kv = decoder.layers[layer].kv;
    const bool is_full = kv.front().window == kUnlimited || layer + 1 == decoder.layer_count;
    if (is_full) kv = {full};
    std::optional<int>& source = latest[is_full ? 1 : 0];
    gemma.alias_of.push_back(layer < own_layers ? std::nullopt : source);
    if (layer < own_layers) {
      source = layer;
    } else {
      if (!source) config.reject("num_kv_shared_layers", fmt::format("leaves layer {} no layer to share with", layer));
      kv.clear();
    }
  }
}

BufferId layer_inputs(const Layer& layer, const Gemma4& gemma) {
  return layer.recorder.buffer("layer inputs", layer.decoder.layer_count * gemma.input_width);
}

/// The mean, scaled by the root of 2, of a second embedding and a norm of a projection of the first.
void record_layer_inputs(const Layer& model, const Gemma4& gemma) {
  Recorder& recorder = model.recorder;
  const Decoder& decoder = model.decoder;
  const ColumnSlice inputs = recorder.whole(layer_inputs(model, gemma));
  const MatrixId table = recorder.matrix({model.linear("embed_tokens_per_layer", gemma.input_vocabulary, inputs.width)},
                                         inputs.width, Recorder::Precision::at_least_6_bits);
  recorder.add(op::Embed{table, std::sqrt(static_cast<float>(gemma.input_width)), inputs.buffer});
  const ColumnSlice projected = recorder.whole(recorder.project(
      model.hidden, {model.linear("per_layer_model_projection", inputs.width, decoder.hidden)}, "projected"));
  recorder.add(op::Scale{projected.buffer, 1 / decoder.embedding_scale});
  model.norm("per_layer_projection_norm", gemma.input_width, projected, projected);
  recorder.add(op::Add{projected.buffer, inputs.buffer});
  recorder.add(op::Scale{inputs.buffer, std::numbers::sqrt2_v<float> / 2});
}

/// Replaces the MLP's result in `branch` by the sum of its norm and the experts'.
void record_mixture(const Layer& layer, MoeConfig mixture, BufferId branch) {
  Recorder& recorder = layer.recorder;
  const int hidden = layer.decoder.hidden;
  layer.norm("post_feedforward_layernorm_1", hidden, recorder.whole(branch), recorder.whole(branch));

  std::vector<float> scale = layer.floats("router.scale", {hidden});
  for (float& value : scale) value /= layer.decoder.embedding_scale;
  const BufferId routed = recorder.buffer("routed", hidden);
  recorder.add(op::Norm{recorder.whole(layer.hidden), recorder.vector(scale), static_cast<float>(layer.decoder.epsilon),
                        recorder.whole(routed)});
  const BufferId scores = record_router(layer, routed, {layer.linear("router.proj", mixture.count, hidden)});
  mixture.routing.scales = recorder.vector(layer.floats("router.per_expert_scale", {mixture.count}));
  record_experts(layer, mixture, load_experts(layer, "", mixture),
                 {layer.norm("pre_feedforward_layernorm_2", layer.hidden), scores, routed});
  recorder.add(op::Add{layer.norm("post_feedforward_layernorm_2", routed), branch});
}

void record_layer(const Layer& layer, const Gemma4& gemma) {
  Recorder& recorder = layer.recorder;
  const Decoder& decoder = layer.decoder;
  const BufferId branch = recorder.buffer("branch", decoder.hidden);
  const std::optional<int> alias_of = gemma.alias_of[layer.index];
  const bool full = decoder.layers[alias_of.value_or(layer.index)].kv.front().window == kUnlimited;
  layer.attention(layer.norm("input_layernorm", layer.hidden), branch,
                  {.value_norm = true, .keys_as_values = full && gemma.keys_as_values, .alias_of = alias_of});
  recorder.add(op::Add{layer.norm("post_attention_layernorm", branch), layer.hidden});

  layer.mlp(layer.norm("pre_feedforward_layernorm", layer.hidden), branch,
            {.inner = decoder.intermediate * (alias_of && gemma.wide_alias_mlp ? 2 : 1)});
  if (gemma.mixture) record_mixture(layer, *gemma.mixture, branch);
  recorder.add(op::Add{layer.norm("post_feedforward_layernorm", branch), layer.hidden});

  if (const int width = gemma.input_width; width != 0) {
    const ColumnSlice gate = recorder.whole(
        recorder.project(layer.hidden, {layer.linear("per_layer_input_gate", width, decoder.hidden)}, "input gate"));
    const Activation activation = decoder.gating.kind == Gating::Kind::silu ? Activation::silu : Activation::gelu_tanh;
    recorder.add(op::Multiply{gate, activation, {layer_inputs(layer, gemma), layer.index * width, width}, gate});
    layer.output("per_layer_projection", gate.buffer, branch);
    recorder.add(op::Add{layer.norm("post_per_layer_input_norm", branch), layer.hidden});
  }
  recorder.add(op::Scale{layer.hidden, layer.floats("layer_scalar", {1}).front()});
}

struct Variant {
  int context = 0;
  int window = 0;
  int input_width = 0;
  std::string bidirectional;               ///< The default of `use_bidirectional_attention`.
  bool full_layers_bidirectional = false;  ///< Otherwise that key is only for the window layers.
  std::optional<Encoder> (*read_encoder)(const Config&, const Decoder&) = nullptr;
};

Model gemma4_model(const Config& config, const Variant& variant) {
  const Config text = text_config(config);
  Decoder decoder = read_gemma(config, {.vocabulary = 262144, .layer_count = 30, .context = variant.context});
  decoder.attention_scale = 1;
  constexpr std::string_view kBidirectional = "use_bidirectional_attention";
  const std::string bidirectional =
      text.get(kBidirectional, text.mentions(kBidirectional) ? "" : variant.bidirectional);
  if (bidirectional == "all")
    text.reject(kBidirectional, "marks an embedding model whose tokens see later ones, which only a BERT may do");

  Gemma4 gemma{.keys_as_values = text.get("attention_k_eq_v", false),
               .wide_alias_mlp = text.get("use_double_wide_mlp", false)};
  if (text.get("hidden_size_per_layer_input", variant.input_width) != 0) {
    gemma.input_width = read_size(text, "hidden_size_per_layer_input", variant.input_width, 1 << 14);
    gemma.input_vocabulary = read_size(text, "vocab_size_per_layer_input", 262144);
    if (gemma.input_vocabulary < decoder.vocabulary)
      text.reject("vocab_size_per_layer_input", "is less than vocab_size");
  }
  if (text.get("enable_moe_block", false)) {
    const int count = read_size(text, "num_experts", 0, kMostExperts);
    gemma.mixture = {
        count, read_size(text, "moe_intermediate_size", 0), {.chosen = read_size(text, "top_k_experts", 0, count)}};
  }
  read_layers(text, variant.window, decoder, gemma);
  Model model = stack(
      decoder, [=](const Layer& layer) { record_layer(layer, gemma); },
      [=](const Layer& whole) {
        if (gemma.input_width != 0) record_layer_inputs(whole, gemma);
      });
  model.encoder = variant.read_encoder(config, decoder);
  for (LayerState& layer : model.layers) {
    layer.bidirectional =
        model.encoder && bidirectional == "vision" && (layer.window != kUnlimited || variant.full_layers_bidirectional);
  }
  return model;
}

}  // namespace

Model gemma4(const Config& config) {
  return gemma4_model(config, {131072, 512, 256, "", false, gemma4_encoder});
}

Model gemma4_unified(const Config& config) {
  return gemma4_model(config, {262144, 1024, 0, "vision", true, gemma4_unified_encoder});
}

}  // namespace quire::families
