// GPT-OSS: window and full layers by turns, a learned sink for each head, and experts in place of the MLP.

#include "models/config_values.h"
#include "models/families.h"
#include "models/mixture.h"

namespace quire::families {
namespace {

/// The matrices of a tensor as the publisher stacks them: as floats [experts][columns][rows], or as MXFP4 blocks
/// [experts][rows][columns / 32][16 bytes] with their scales.
std::vector<Projection> read_published(Weights& weights, const std::string& name, const Weights::Stack& stack) {
  const auto [count, rows, columns, biased] = stack;
  const bool floats = weights.has(name) || columns % 32 != 0 ||
                      (weights.method() != Quantization::Method::mxfp4_experts && !weights.has(name + "_blocks"));
  Projection all{.bias = weights.floats(name + "_bias", {count, rows})};
  if (floats) {
    all.rows = weights.float_rows(name, {count, columns, rows});
    all.rows.column_stride = std::exchange(all.rows.row_stride, 1);
  } else {
    all.rows = {.format = WeightFormat::mxfp4,
                .data = weights.bytes(name + "_blocks", {count, rows, columns / 32, 16}),
                .grid = {weights.bytes(name + "_scales", {count, rows, columns / 32})},
                .row_stride = static_cast<std::size_t>(columns)};
  }
  std::vector<Projection> matrices;
  for (int expert = 0; expert < count; ++expert) {
    matrices.push_back(all.take(expert * rows, rows));
    if (floats) matrices.back().rows.first *= columns;
  }
  return matrices;
}

/// The publisher's gate and up rows alternate. Converters part them.
std::vector<op::Experts::Expert> load_gpt_oss_experts(const Layer& layer, const MoeConfig& mixture) {
  Recorder& recorder = layer.recorder;
  Weights& weights = recorder.weights();
  const std::string name = layer.prefix + "mlp.experts.";
  if (weights.has(name + "gate_proj.weight") || weights.method() == Quantization::Method::mlx) {
    return load_experts(layer, "mlp.", mixture, true);
  }
  const int hidden = layer.decoder.hidden;
  const auto both = read_published(weights, name + "gate_up_proj", {mixture.count, 2 * mixture.inner, hidden});
  const auto downs = read_published(weights, name + "down_proj", {mixture.count, hidden, mixture.inner});
  std::vector<op::Experts::Expert> experts(mixture.count);
  for (int expert = 0; expert < mixture.count; ++expert) {
    experts[expert] = recorder.expert(both[expert].take(0, mixture.inner, 2), both[expert].take(1, mixture.inner, 2),
                                      downs[expert], hidden);
  }
  return experts;
}

}  // namespace

Model gpt_oss(const Config& config) {
  Decoder decoder{.kv_heads = 8,
                  .head_dim = 64,
                  .context = 131072,
                  .epsilon = 1e-5,
                  .rope_theta = 150000,
                  .gating = {Gating::Kind::clamped, static_cast<float>(read_positive(config, "swiglu_limit", 7))},
                  .sinks = true};
  decoder.read(config);
  decoder.read_windows(config, 128, [](int layer) { return layer % 2 == 0; });
  decoder.qkv_bias = decoder.output_bias = config.get("attention_bias", true);
  MoeConfig mixture{read_size(config, "num_local_experts", 128, kMostExperts), decoder.intermediate};
  mixture.routing.chosen = read_size(config, "num_experts_per_tok", 4, mixture.count);
  return stack(std::move(decoder), [=](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden);
    const BufferId in = layer.norm("post_attention_layernorm", layer.hidden);
    const BufferId scores =
        record_router(layer, in, {layer.linear("mlp.router", mixture.count, layer.decoder.hidden, true)});
    record_experts(layer, mixture, load_gpt_oss_experts(layer, mixture), {in, scores, layer.hidden});
  });
}

}  // namespace quire::families
