// Qwen3-Next, 3.5 and 3.6: most layers are gated delta nets, and the rest have attention with a gate on its output.

#include <algorithm>

#include "models/config_values.h"
#include "models/delta_net.h"
#include "models/families.h"
#include "models/moe_block.h"

namespace quire::families {
namespace {

Decoder read_hybrid(const Config& config, Decoder decoder) {
  const Config text = text_config(config);
  decoder.head_dim = 256;
  decoder.context = 32768;
  decoder.rope_share = 0.25;
  decoder.head_norms = true;
  decoder.norm_offset = 1;
  decoder.read(text);
  decoder.tied_embeddings = config.get("tie_word_embeddings", decoder.tied_embeddings);
  decoder.qkv_bias = decoder.output_bias = text.get("attention_bias", false);
  return decoder;
}

Model hybrid(const Config& text, Decoder decoder, const DeltaNet& net, const MoeBlock& feed_forward) {
  const int period = read_size(text, "full_attention_interval", 4);
  const std::vector<bool> linear =
      read_layer_types(text, {"layer_types", "linear_attention", "full_attention"}, decoder.layer_count,
                       [&](int layer) { return (layer + 1) % period != 0; });
  const LayerMemory attention = decoder.layers.front();
  for (int layer = 0; layer < decoder.layer_count; ++layer) {
    if (linear[layer]) decoder.layers[layer] = net.memory();
  }
  const auto record_layer = [=](const Layer& layer) {
    const BufferId in = layer.norm("input_layernorm", layer.hidden);
    if (layer.decoder.layers[layer.index].kv.empty()) {
      net.record(layer, in);
    } else {
      layer.attention(in, layer.hidden, {.gated = true});
    }
    feed_forward.record(layer, layer.norm("post_attention_layernorm", layer.hidden));
  };
  return stack_with_mtp(std::move(decoder), record_layer, attention);
}

Model hybrid_with_images(const Config& config, Decoder decoder, const MoeBlock& feed_forward) {
  const Config text = text_config(config);
  decoder.rope.interleave_axes(rope_section(text), {11, 11, 10});
  Model model = hybrid(text, decoder, DeltaNet::read(text), feed_forward);
  model.encoder = qwen_encoder(config, decoder.hidden, 248056);
  return model;
}

MoeBlock read_hybrid_experts(const Config& text, int usual_count, int usual_chosen) {
  MoeBlock block{.mixture = {usual_count, read_size(text, "moe_intermediate_size", 512), {.chosen = usual_chosen}},
                 .shared = "shared_expert",
                 .shared_gate = "shared_expert_gate",
                 .shared_inner = read_size(text, "shared_expert_intermediate_size", 512)};
  block.read_counts(text);
  return block;
}

}  // namespace

Model qwen3_5(const Config& config) {
  const Decoder decoder = read_hybrid(config, {.kv_heads = 4});
  return hybrid_with_images(config, decoder, {.dense = std::vector(decoder.layer_count, true)});
}

Model qwen3_5_moe(const Config& config) {
  const MoeBlock block = read_hybrid_experts(text_config(config), 256, 8);
  return hybrid_with_images(config, read_hybrid(config, {.intermediate = block.shared_inner, .kv_heads = 2}), block);
}

Model qwen3_next(const Config& config) {
  const Decoder decoder = read_hybrid(config, {.intermediate = 5632, .kv_heads = 2});
  DeltaNet net = DeltaNet::read(config);
  net.fused = true;
  MoeBlock block = read_hybrid_experts(config, 512, 10);
  block.mixture.routing.normalized = config.get("norm_topk_prob", true);
  block.read_sparse_step(config, decoder);
  return hybrid(config, decoder, net, block);
}

}  // namespace quire::families
