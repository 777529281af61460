#include "models/gguf/projector.h"

#include <algorithm>
#include <array>
#include <span>

#include "formats/gguf/projector_file.h"
#include "models/gguf/architectures.h"
#include "models/gguf/translation.h"

namespace quire::gguf {

/// How llama.cpp's converter treats one kind of encoder.
struct ProjectorType {
  std::string_view name;    ///< `clip.projector_type`
  std::string_view token;   ///< The spelling of the one that stands for an image.
  std::string_view last;    ///< The matrix that gives the features.
  std::string_view layers;  ///< What `transformers` puts before a layer's number.
  std::span<const Rename> in_layer;
  std::span<const Rename> others;
};

struct VisionFamily {
  std::string_view architecture;  ///< The text model's.
  std::string_view model_type;
  const ProjectorType& type;
};

namespace {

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

constexpr auto kSiglipOthers = std::to_array<Rename>({
    {"v.patch_embd", "model.vision_model.embeddings.patch_embedding"},
    {"v.position_embd.weight", "model.vision_model.embeddings.position_embedding.weight"},
    {"v.post_ln", "model.vision_model.post_layernorm"},
    {"mm.model.fc.weight", "model.connector.modality_projection.proj.weight"},
});

constexpr auto kQwenLayer = std::to_array<Rename>({
    {"ln1", "norm1"},
    {"ln2", "norm2"},
    {"attn_qkv", "attn.qkv"},
    {"attn_out", "attn.proj"},
    {"ffn_up", "mlp.linear_fc1"},
    {"ffn_down", "mlp.linear_fc2"},
});

constexpr auto kQwenOthers = std::to_array<Rename>({
    {"v.patch_embd", "model.visual.patch_embed.proj"},
    {"v.patch_embd.weight.1", "model.visual.patch_embed.proj.weight.1"},
    {"v.position_embd.weight", "model.visual.pos_embed.weight"},
    {"v.post_ln", "model.visual.merger.norm"},
    {"mm.0", "model.visual.merger.linear_fc1"},
    {"mm.2", "model.visual.merger.linear_fc2"},
});

constexpr auto kDeepstack = std::to_array<Rename>({{"norm", "norm"}, {"fc1", "linear_fc1"}, {"fc2", "linear_fc2"}});

constexpr ProjectorType kIdefics3{"idefics3",   "<image>",    "mm.model.fc.weight", "model.vision_model.encoder.layers",
                                  kSiglipLayer, kSiglipOthers};
constexpr ProjectorType kQwen{"qwen3vl_merger",      "<|image_pad|>", "mm.2.weight",
                              "model.visual.blocks", kQwenLayer,      kQwenOthers};

constexpr std::array kFamilies{
    VisionFamily{"llama", "idefics3", kIdefics3},
    VisionFamily{"qwen35", "qwen3_5", kQwen},
    VisionFamily{"qwen35moe", "qwen3_5_moe", kQwen},
    VisionFamily{"qwen3vl", "qwen3_vl", kQwen},
};

const std::vector<std::int64_t>& shape_of(const Files& files, std::string_view tensor) {
  const auto found = files.tensors().find(tensor);
  if (found == files.tensors().end()) {
    fail(ErrorKind::bad_file, "{} has no tensor {}, so it is no whole projector", files.metadata().source(), tensor);
  }
  return found->second.tensor.shape;
}

std::optional<TokenId> find_token(const Files& model, std::string_view spelling) {
  const auto spellings = model.metadata().get<std::vector<std::string_view>>("tokenizer.ggml.tokens");
  const auto found = std::ranges::find(spellings, spelling);
  return found == spellings.end() ? std::nullopt : std::optional(static_cast<TokenId>(found - spellings.begin()));
}

[[noreturn]] void refuse_pair(const Files& model, const Files& projector, std::string_view reason) {
  fail(ErrorKind::bad_file, "{} does not fit {}: {}; use the projector that was published with the model",
       projector.metadata().source(), model.metadata().source(), reason);
}

const VisionFamily& family_of(const Files& model, const Files& projector) {
  const Metadata& metadata = projector.metadata();
  if (!is_projector(metadata)) {
    fail(ErrorKind::bad_file, "{} is no projector; those have mmproj in their names", metadata.source());
  }
  // A file that also holds an encoder of sound has a type for each.
  const std::string_view key =
      metadata.contains("clip.vision.projector_type") ? "clip.vision.projector_type" : "clip.projector_type";
  const auto type = metadata.get<std::string_view>(key);
  if (type != kIdefics3.name && type != kQwen.name) {
    metadata.reject(key, fmt::format("is '{}', but the supported projectors are {} and {}", shown(type), kIdefics3.name,
                                     kQwen.name));
  }
  const std::string_view architecture = architecture_of(model).name;
  const auto* family = std::ranges::find(kFamilies, architecture, &VisionFamily::architecture);
  if (family == kFamilies.end() || family->type.name != type) {
    refuse_pair(model, projector, fmt::format("its type, {}, is not for a {} model", type, architecture));
  }
  return *family;
}

TokenId image_token(const Files& model, const Files& projector, std::string_view spelling) {
  const std::optional<TokenId> token = find_token(model, spelling);
  if (!token) refuse_pair(model, projector, fmt::format("the model has no token {}", spelling));
  return *token;
}

std::optional<std::string> look_up(std::span<const Rename> table, std::string_view name, std::string_view prefix) {
  for (const auto& [from, to] : table) {
    if (!name.starts_with(from)) continue;
    const std::string_view ending = name.substr(from.size());
    if (ending.empty() || ending == ".weight" || ending == ".bias") return fmt::format("{}{}{}", prefix, to, ending);
  }
  return std::nullopt;
}

}  // namespace

bool takes_projector(const Files& model) {
  const auto* family = std::ranges::find(kFamilies, architecture_of(model).name, &VisionFamily::architecture);
  return family != kFamilies.end() && find_token(model, family->type.token);
}

Projector::Projector(const Files& model, const Files& files)
    : files_(files),
      family_(family_of(model, files)),
      token_(image_token(model, files, family_.type.token)),
      layers_(files.metadata().get<int>("clip.vision.block_count")),
      mlp_is_swapped_(shape_of(files, "v.blk.0.ffn_down.weight").front() !=
                      files.metadata().get<int>("clip.vision.embedding_length")) {
  const auto flags = files.metadata().get<std::vector<int>>("clip.vision.is_deepstack_layers", {});
  for (int layer = 0; layer < std::min<std::ptrdiff_t>(layers_, std::ssize(flags)); ++layer) {
    if (flags[layer] != 0) deepstack_.push_back(layer);
  }
  check_fit(model);
}

void Projector::check_fit(const Files& model) const {
  shape_of(files_, "v.patch_embd.weight");  // Without it, a family takes the model for one that has no encoder.
  const Translation text(model);
  const std::int64_t width = shape_of(files_, family_.type.last).front();
  if (const int expected = text.get<int>("embedding_length"); width != expected) {
    refuse_pair(model, files_, fmt::format("its features are {} wide, and the model's {}", width, expected));
  }
  const int expected = family_.architecture == "qwen3vl" ? text.get<int>("n_deepstack_layers") : 0;
  if (std::ssize(deepstack_) != expected) {
    refuse_pair(model, files_,
                fmt::format("it has {} deepstack layers, and the model takes {}", deepstack_.size(), expected));
  }
}

bool Projector::is_tiled() const {
  return &family_.type == &kIdefics3;
}

void Projector::extend(Translation& model) const {
  const Metadata& own = files_.metadata();
  const auto set = [&](std::string_view key, const auto& value) {
    model.set(fmt::format("vision_config.{}", key), value);
  };
  const auto number = [&](std::string_view key) { return own.get<double>(fmt::format("clip.vision.{}", key)); };
  model.nest("text_config", own.source());
  model.set_text("model_type", family_.model_type);
  model.set("image_token_id", token_);
  set("hidden_size", number("embedding_length"));
  set("patch_size", number("patch_size"));
  set("intermediate_size",
      shape_of(files_, mlp_is_swapped_ ? "v.blk.0.ffn_down.weight" : "v.blk.0.ffn_up.weight").front());
  const bool has_gelu = own.get("clip.use_gelu", false);
  if (!has_gelu && !own.get("clip.use_silu", false)) own.reject("clip.use_gelu", "or 'clip.use_silu' must be true");
  model.set_text("vision_config.hidden_act", has_gelu ? "gelu_pytorch_tanh" : "silu");
  if (is_tiled()) {
    model.set("scale_factor", number("projector.scale_factor"));
    set("num_hidden_layers", layers_);
    set("num_attention_heads", number("attention.head_count"));
    set("image_size", number("image_size"));
    set("layer_norm_eps", number("attention.layer_norm_epsilon"));
  } else {
    set("depth", layers_);
    set("num_heads", number("attention.head_count"));
    set("spatial_merge_size", own.get("clip.vision.spatial_merge_size", 2));
    set("num_position_embeddings", shape_of(files_, "v.position_embd.weight").front());
    set("out_hidden_size", shape_of(files_, family_.type.last).front());
    set("deepstack_visual_indexes", fmt::format("[{}]", fmt::join(deepstack_, ", ")));
  }
}

Config Projector::preprocessor() const {
  const Metadata& own = files_.metadata();
  const auto channels = [&](std::string_view key) {
    return fmt::to_string(fmt::join(own.get<std::vector<double>>(key, {0.5}), ", "));
  };
  std::string size;
  if (!is_tiled()) {
    size = fmt::format(R"("shortest_edge": {}, "longest_edge": {})", own.get("clip.vision.image_min_pixels", 1 << 16),
                       own.get("clip.vision.image_max_pixels", 1 << 24));
  } else if (const std::optional<int> edge = own.find<int>("clip.vision.preproc_image_size")) {
    size = fmt::format(R"("longest_edge": {})", *edge);
  }
  return Config::parse(fmt::format(R"({{"image_mean": [{}], "image_std": [{}], "size": {{{}}}}})",
                                   channels("clip.vision.image_mean"), channels("clip.vision.image_std"), size),
                       fmt::format("{}, read as a preprocessor_config.json", own.source()));
}

std::optional<std::string> Projector::renamed(std::string_view tensor) const {
  if (const std::optional<int> layer = take_number(tensor, "v.blk.")) {
    if (*layer >= layers_) return std::nullopt;
    std::string name(tensor);
    if (mlp_is_swapped_ && tensor.starts_with("ffn_up.")) name.replace(0, name.find('.'), "ffn_down");
    if (mlp_is_swapped_ && tensor.starts_with("ffn_down.")) name.replace(0, name.find('.'), "ffn_up");
    return look_up(family_.type.in_layer, name, fmt::format("{}.{}.", family_.type.layers, *layer));
  }
  if (const std::optional<int> layer = take_number(tensor, "v.deepstack.")) {
    const auto found = std::ranges::find(deepstack_, *layer);
    if (found == deepstack_.end()) return std::nullopt;
    return look_up(kDeepstack, tensor,
                   fmt::format("model.visual.deepstack_merger_list.{}.", found - deepstack_.begin()));
  }
  return look_up(family_.type.others, tensor, "");
}

}  // namespace quire::gguf
