#include "models/gguf/projector_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "models/gguf/translation.h"

namespace quire::gguf {
namespace {

void set_vision(Translation& config, std::string_view key, const auto& value) {
  config.set(fmt::format("vision_config.{}", key), value);
}

void translate_widths(const ProjectorHeaders& headers, Translation& config) {
  set_vision(config, "hidden_size", headers.get("embedding_length"));
  set_vision(config, "patch_size", headers.get("patch_size"));
  set_vision(config, "intermediate_size",
             headers.shape_of(headers.mlp_is_swapped() ? "v.blk.0.ffn_down.weight" : "v.blk.0.ffn_up.weight").front());
}

/// `gelu` is the kind that a family means by the word.
void translate_activation(const ProjectorHeaders& headers, Translation& config,
                          std::string_view gelu = "gelu_pytorch_tanh") {
  const Metadata& own = headers.files.metadata();
  const bool has_gelu = own.get("clip.use_gelu", false);
  if (!has_gelu && !own.get("clip.use_silu", false)) own.reject("clip.use_gelu", "or 'clip.use_silu' must be true");
  config.set_text("vision_config.hidden_act", has_gelu ? gelu : "silu");
}

void translate_layers(const ProjectorHeaders& headers, Translation& config) {
  translate_widths(headers, config);
  set_vision(config, "num_hidden_layers", headers.get<int>("block_count"));
  set_vision(config, "num_attention_heads", headers.get("attention.head_count"));
}

void translate_siglip(const ProjectorHeaders& headers, Translation& config) {
  translate_layers(headers, config);
  translate_activation(headers, config);
  set_vision(config, "image_size", headers.get("image_size"));
  set_vision(config, "layer_norm_eps", headers.get("attention.layer_norm_epsilon"));
}

void translate_idefics3(const ProjectorHeaders& headers, Translation& config) {
  translate_siglip(headers, config);
  config.set("image_token_id", headers.token("<image>"));
  config.set("scale_factor", headers.get("projector.scale_factor"));
}

void translate_gemma3_siglip(const ProjectorHeaders& headers, Translation& config) {
  translate_siglip(headers, config);
  config.set("boi_token_index", headers.token("<start_of_image>"));
  config.set("eoi_token_index", headers.token("<end_of_image>"));
  // Some converters cut the vocabulary just before this token.
  config.set("image_token_index", find_token(headers.model, "<image_soft_token>").value_or(0));
  const std::int64_t side = headers.get<int>("image_size") / std::max(headers.get<int>("patch_size"), 1) /
                            std::max(headers.find<int>("projector.scale_factor").value_or(4), 1);
  config.set("mm_tokens_per_image", side * side);
}

int gemma4_pooling(const ProjectorHeaders& headers) {
  return headers.find<int>("projector.scale_factor").value_or(3);
}

void translate_gemma4_patches(const ProjectorHeaders& headers, Translation& config, std::string_view table_key) {
  config.set("image_token_id", headers.token("<|image|>"));
  config.set("boi_token_id", headers.token("<|image>"));
  config.set("eoi_token_id", headers.token("<image|>"));
  set_vision(config, "patch_size", headers.get("patch_size"));
  set_vision(config, "pooling_kernel_size", gemma4_pooling(headers));
  set_vision(config, "rms_norm_eps", headers.get("attention.layer_norm_epsilon"));
  set_vision(config, "channels_first", true);
  const std::vector<std::int64_t>& table = headers.shape_of("v.position_embd.weight");
  set_vision(config, table_key, table[table.size() / 2]);
}

/// No key says so, but of the published models, those whose layers have no inputs of their own see an image whole.
void translate_gemma4_attention(Translation& text) {
  text.set("use_bidirectional_attention", text.has_tensor("per_layer_token_embd.weight") ? "null" : R"("vision")");
}

void translate_gemma4_tower(const ProjectorHeaders& headers, Translation& config) {
  translate_gemma4_patches(headers, config, "position_embedding_size");
  translate_layers(headers, config);
  const std::int64_t head_dim = std::max<std::int64_t>(headers.shape_of("v.blk.0.attn_q_norm.weight").front(), 1);
  set_vision(config, "head_dim", head_dim);
  set_vision(config, "num_key_value_heads", headers.shape_of("v.blk.0.attn_k.weight").front() / head_dim);
  set_vision(config, "use_clipped_linears", headers.has_tensor("v.blk.0.attn_q.input_min"));
  set_vision(config, "standardize", headers.has_tensor("v.std_scale"));
}

void translate_gemma4_embedder(const ProjectorHeaders& headers, Translation& config) {
  translate_gemma4_patches(headers, config, "mm_posemb_size");
  set_vision(config, "mm_embed_dim", headers.get("embedding_length"));
}

void translate_pixtral(const ProjectorHeaders& headers, Translation& config) {
  if (!headers.has_tensor("mm.patch_merger.weight")) {
    fail(ErrorKind::bad_file, "{} has no patch merger: it is Pixtral 12B's projector, which is not supported",
         headers.files.metadata().source());
  }
  translate_layers(headers, config);
  translate_activation(headers, config, "gelu");
  headers.token("[IMG_BREAK]");
  headers.token("[IMG_END]");
  headers.ignore("attention.layer_norm_epsilon");  // Pixtral has no choice of it.
  config.set("image_token_index", headers.token("[IMG]"));
  config.set("spatial_merge_size", headers.get("spatial_merge_size"));
  config.set("multimodal_projector_bias", headers.has_tensor("mm.1.bias"));
  set_vision(config, "image_size", headers.get("image_size"));
  set_vision(config, "rope_theta", headers.files.metadata().get("clip.rope.freq_base", 1e4));
}

void translate_qwen_blocks(const ProjectorHeaders& headers, Translation& config) {
  translate_widths(headers, config);
  translate_activation(headers, config);
  config.set("image_token_id", headers.token("<|image_pad|>"));
  set_vision(config, "depth", headers.get<int>("block_count"));
  set_vision(config, "num_heads", headers.get("attention.head_count"));
  set_vision(config, "spatial_merge_size", headers.find<int>("spatial_merge_size").value_or(2));
  set_vision(config, "out_hidden_size", headers.shape_of("mm.2.weight").front());
}

void translate_qwen2_5_merger(const ProjectorHeaders& headers, Translation& config) {
  translate_qwen_blocks(headers, config);
  headers.ignore("attention.layer_norm_epsilon");  // The converter writes the text model's.
  const int period = headers.get<int>("n_wa_pattern");
  std::vector<int> unwindowed;
  for (int layer = 0; headers.has_tensor(fmt::format("v.blk.{}.ln1.weight", layer)); ++layer) {
    if (period <= 0 || (layer + 1) % period == 0) unwindowed.push_back(layer);
  }
  set_vision(config, "fullatt_block_indexes", fmt::format("[{}]", fmt::join(unwindowed, ", ")));
  set_vision(config, "window_size", headers.find<int>("window_size").value_or(112));
}

void translate_qwen3_merger(const ProjectorHeaders& headers, Translation& config) {
  translate_qwen_blocks(headers, config);
  set_vision(config, "num_position_embeddings", headers.shape_of("v.position_embd.weight").front());
  set_vision(config, "deepstack_visual_indexes", fmt::format("[{}]", fmt::join(headers.deepstack_layers(), ", ")));
}

std::string sizing_by_edge(const ProjectorHeaders& headers) {
  const std::optional<int> edge = headers.find<int>("preproc_image_size");
  return fmt::format(R"("size": {{{}}})", edge ? fmt::format(R"("longest_edge": {})", *edge) : "");
}

template <int kLeast, int kMost>
std::string sizing_by_pixels(const ProjectorHeaders& headers) {
  return fmt::format(R"("size": {{"shortest_edge": {}, "longest_edge": {}}})",
                     headers.find<int>("image_min_pixels").value_or(kLeast),
                     headers.find<int>("image_max_pixels").value_or(kMost));
}

std::string sizing_by_budget(const ProjectorHeaders& headers) {
  const std::optional<double> pixels = headers.find<double>("image_max_pixels");
  const double side = std::max(headers.get("patch_size") * gemma4_pooling(headers), 1.0);
  return fmt::format(R"("max_soft_tokens": {})", pixels ? std::floor(*pixels / (side * side)) : 280);
}

constexpr auto kSiglipLayer = std::to_array<Rename>({
    {"ln1", "layer_norm1"},
    {"ln2", "layer_norm2"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_out", "self_attn.out_proj"},
    {"ffn_up", "mlp.fc1"},
    {"ffn_down", "mlp.fc2"},
});

constexpr auto kIdefics3Others = std::to_array<Rename>({
    {"v.patch_embd", "model.vision_model.embeddings.patch_embedding"},
    {"v.position_embd.weight", "model.vision_model.embeddings.position_embedding.weight"},
    {"v.post_ln", "model.vision_model.post_layernorm"},
    {"mm.model.fc.weight", "model.connector.modality_projection.proj.weight"},
});

constexpr auto kGemma3Others = std::to_array<Rename>({
    {"v.patch_embd", "model.vision_tower.embeddings.patch_embedding"},
    {"v.position_embd.weight", "model.vision_tower.embeddings.position_embedding.weight"},
    {"v.post_ln", "model.vision_tower.post_layernorm"},
    {"mm.soft_emb_norm.weight", "model.multi_modal_projector.mm_soft_emb_norm.weight"},
    {"mm.input_projection.weight", "model.multi_modal_projector.mm_input_projection_weight"},
});

constexpr auto kGemma4Layer = std::to_array<Rename>({
    {"ln1", "input_layernorm"},
    {"attn_post_norm", "post_attention_layernorm"},
    {"ln2", "pre_feedforward_layernorm"},
    {"ffn_post_norm", "post_feedforward_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_out", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
});

constexpr auto kGemma4Others = std::to_array<Rename>({
    {"v.patch_embd.weight", "model.vision_tower.patch_embedder.input_proj.weight"},
    {"v.position_embd.weight", "model.vision_tower.patch_embedder.position_embedding_table"},
    {"v.std_bias", "model.vision_tower.std_bias"},
    {"v.std_scale", "model.vision_tower.std_scale"},
    {"mm.input_projection.weight", "model.embed_vision.embedding_projection.weight"},
});

constexpr auto kGemma4UnifiedOthers = std::to_array<Rename>({
    {"v.patch_norm.1", "model.vision_embedder.patch_ln1"},
    {"v.patch_embd", "model.vision_embedder.patch_dense"},
    {"v.patch_norm.2", "model.vision_embedder.patch_ln2"},
    {"v.position_embd.weight", "model.vision_embedder.pos_embedding"},
    {"v.patch_norm.3", "model.vision_embedder.pos_norm"},
    {"mm.input_projection.weight", "model.embed_vision.embedding_projection.weight"},
});

constexpr auto kPixtralLayer = std::to_array<Rename>({
    {"ln1", "attention_norm"},
    {"ln2", "ffn_norm"},
    {"attn_q", "attention.q_proj"},
    {"attn_k", "attention.k_proj"},
    {"attn_v", "attention.v_proj"},
    {"attn_out", "attention.o_proj"},
    {"ffn_gate", "feed_forward.gate_proj"},
    {"ffn_up", "feed_forward.up_proj"},
    {"ffn_down", "feed_forward.down_proj"},
});

constexpr auto kPixtralOthers = std::to_array<Rename>({
    {"v.patch_embd.weight", "model.vision_tower.patch_conv.weight"},
    {"v.pre_ln.weight", "model.vision_tower.ln_pre.weight"},
    {"mm.input_norm.weight", "model.multi_modal_projector.norm.weight"},
    {"mm.patch_merger.weight", "model.multi_modal_projector.patch_merger.merging_layer.weight"},
    {"mm.1", "model.multi_modal_projector.linear_1"},
    {"mm.2", "model.multi_modal_projector.linear_2"},
    {"v.token_embd.img_break", "model.multi_modal_projector.unread_copy_of_an_embedding"},
});

constexpr auto kQwen2Layer = std::to_array<Rename>({
    {"ln1", "norm1"},
    {"ln2", "norm2"},
    {"attn_q", "attn.q"},
    {"attn_k", "attn.k"},
    {"attn_v", "attn.v"},
    {"attn_qkv", "attn.qkv"},
    {"attn_out", "attn.proj"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
});

constexpr auto kQwen2Others = std::to_array<Rename>({
    {"v.patch_embd.weight", "model.visual.patch_embed.proj.weight"},
    {"v.patch_embd.weight.1", "model.visual.patch_embed.proj.weight.1"},
    {"v.post_ln.weight", "model.visual.merger.ln_q.weight"},
    {"mm.0", "model.visual.merger.mlp.0"},
    {"mm.2", "model.visual.merger.mlp.2"},
});

constexpr auto kQwen3Layer = std::to_array<Rename>({
    {"ln1", "norm1"},
    {"ln2", "norm2"},
    {"attn_qkv", "attn.qkv"},
    {"attn_out", "attn.proj"},
    {"ffn_up", "mlp.linear_fc1"},
    {"ffn_down", "mlp.linear_fc2"},
});

constexpr auto kQwen3Others = std::to_array<Rename>({
    {"v.patch_embd", "model.visual.patch_embed.proj"},
    {"v.patch_embd.weight.1", "model.visual.patch_embed.proj.weight.1"},
    {"v.position_embd.weight", "model.visual.pos_embed.weight"},
    {"v.post_ln", "model.visual.merger.norm"},
    {"mm.0", "model.visual.merger.linear_fc1"},
    {"mm.2", "model.visual.merger.linear_fc2"},
});

constexpr ProjectorType kGemma3Type{.name = "gemma3",
                                    .token = "<start_of_image>",
                                    .last = "mm.input_projection.weight",
                                    .layers = "model.vision_tower.encoder.layers",
                                    .in_layer = kSiglipLayer,
                                    .others = kGemma3Others,
                                    .translate = translate_gemma3_siglip,
                                    .sizing = [](const ProjectorHeaders&) { return std::string(R"("size": {})"); },
                                    .last_is_transposed = true};
constexpr ProjectorType kGemma4Type{.name = "gemma4v",
                                    .token = "<|image|>",
                                    .last = "mm.input_projection.weight",
                                    .layers = "model.vision_tower.encoder.layers",
                                    .in_layer = kGemma4Layer,
                                    .others = kGemma4Others,
                                    .translate = translate_gemma4_tower,
                                    .translate_text = translate_gemma4_attention,
                                    .sizing = sizing_by_budget};
constexpr ProjectorType kGemma4UnifiedType{.name = "gemma4uv",
                                           .token = "<|image|>",
                                           .last = "mm.input_projection.weight",
                                           .others = kGemma4UnifiedOthers,
                                           .translate = translate_gemma4_embedder,
                                           .translate_text = translate_gemma4_attention,
                                           .sizing = sizing_by_budget};
constexpr ProjectorType kIdefics3Type{.name = "idefics3",
                                      .token = "<image>",
                                      .last = "mm.model.fc.weight",
                                      .layers = "model.vision_model.encoder.layers",
                                      .in_layer = kSiglipLayer,
                                      .others = kIdefics3Others,
                                      .translate = translate_idefics3,
                                      .sizing = sizing_by_edge,
                                      .is_in_model_digest = true};
constexpr ProjectorType kPixtralType{.name = "pixtral",
                                     .token = "[IMG]",
                                     .last = "mm.2.weight",
                                     .layers = "model.vision_tower.transformer.layers",
                                     .in_layer = kPixtralLayer,
                                     .others = kPixtralOthers,
                                     .translate = translate_pixtral,
                                     .sizing = sizing_by_edge};
constexpr ProjectorType kQwen2Type{.name = "qwen2.5vl_merger",
                                   .token = "<|image_pad|>",
                                   .last = "mm.2.weight",
                                   .layers = "model.visual.blocks",
                                   .in_layer = kQwen2Layer,
                                   .others = kQwen2Others,
                                   .translate = translate_qwen2_5_merger,
                                   .sizing = sizing_by_pixels<56 * 56, 28 * 28 * 16384>};
constexpr ProjectorType kQwen3Type{.name = "qwen3vl_merger",
                                   .token = "<|image_pad|>",
                                   .last = "mm.2.weight",
                                   .layers = "model.visual.blocks",
                                   .in_layer = kQwen3Layer,
                                   .others = kQwen3Others,
                                   .translate = translate_qwen3_merger,
                                   .sizing = sizing_by_pixels<256 * 256, 32 * 32 * 16384>,
                                   .is_in_model_digest = true};

constexpr auto kVisionFamilies = std::to_array<VisionFamily>({
    {"gemma3", "gemma3", kGemma3Type},
    {"gemma4", "gemma4", kGemma4Type},
    {"gemma4", "gemma4_unified", kGemma4UnifiedType},
    {"llama", "idefics3", kIdefics3Type},
    {"llama", "mistral3", kPixtralType},
    {"mistral3", "mistral3", kPixtralType},
    {"qwen2vl", "qwen2_5_vl", kQwen2Type},
    {"qwen35", "qwen3_5", kQwen3Type},
    {"qwen35moe", "qwen3_5_moe", kQwen3Type},
    {"qwen3vl", "qwen3_vl", kQwen3Type},
    {"qwen3vlmoe", "qwen3_vl_moe", kQwen3Type},
});

}  // namespace

std::span<const VisionFamily> vision_families() {
  return kVisionFamilies;
}

}  // namespace quire::gguf
