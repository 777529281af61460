#include "models/gguf/projector.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "formats/gguf/projector_file.h"
#include "models/gguf/architectures.h"
#include "models/gguf/translation.h"

namespace quire::gguf {
namespace {

constexpr auto kDeepstack = std::to_array<Rename>({{"norm", "norm"}, {"fc1", "linear_fc1"}, {"fc2", "linear_fc2"}});

/// What may follow a module's name.
constexpr auto kModuleEndings =
    std::to_array<std::string_view>({"", ".weight", ".bias", ".input_min", ".input_max", ".output_min", ".output_max"});

const VisionFamily& family_of(const ProjectorHeaders& headers) {
  const Metadata& metadata = headers.files.metadata();
  if (!is_projector(metadata)) {
    fail(ErrorKind::bad_file, "{} is no projector; those have mmproj in their names", metadata.source());
  }
  // A file that also holds an encoder of sound has a type for each.
  const std::string_view key =
      metadata.contains("clip.vision.projector_type") ? "clip.vision.projector_type" : "clip.projector_type";
  const auto type = metadata.get<std::string_view>(key);
  const std::string_view architecture = architecture_of(headers.model).name;
  std::set<std::string_view> supported;
  for (const VisionFamily& family : vision_families()) {
    if (family.architecture == architecture && family.type.name == type) return family;
    supported.insert(family.type.name);
  }
  if (!supported.contains(type)) {
    metadata.reject(
        key, fmt::format("is '{}', but the supported projectors are {}", shown(type), fmt::join(supported, ", ")));
  }
  headers.refuse_pair(fmt::format("its type, {}, is not for a {} model", type, architecture));
}

std::optional<std::string> look_up(std::span<const Rename> table, std::string_view name, std::string_view prefix) {
  for (const auto& [from, to] : table) {
    if (!name.starts_with(from)) continue;
    const std::string_view ending = name.substr(from.size());
    if (std::ranges::count(kModuleEndings, ending) > 0) return fmt::format("{}{}{}", prefix, to, ending);
  }
  return std::nullopt;
}

}  // namespace

bool takes_projector(const Files& model) {
  return std::ranges::any_of(vision_families(), [&](const VisionFamily& family) {
    return family.architecture == architecture_of(model).name && find_token(model, family.type.token);
  });
}

Projector::Projector(const Files& model, const Files& files)
    : headers_{model, files},
      family_(family_of(headers_)),
      layers_(headers_.get<int>("block_count")),
      deepstack_(headers_.deepstack_layers()),
      mlp_is_swapped_(!family_.type.in_layer.empty() && headers_.mlp_is_swapped()) {
  check_fit();
}

void Projector::check_fit() const {
  headers_.token(family_.type.token);
  headers_.shape_of("v.patch_embd.weight");  // Without it, a family takes the model for one that has no encoder.
  const Translation text(headers_.model);
  const std::vector<std::int64_t>& last = headers_.shape_of(family_.type.last);
  const std::int64_t width = family_.type.last_is_transposed ? last.back() : last.front();
  if (const int expected = text.get<int>("embedding_length"); width != expected) {
    headers_.refuse_pair(fmt::format("its features are {} wide, and the model's {}", width, expected));
  }
  const int expected = family_.architecture.starts_with("qwen3vl") ? text.get<int>("n_deepstack_layers") : 0;
  if (std::ssize(deepstack_) != expected) {
    headers_.refuse_pair(
        fmt::format("it has {} deepstack layers, and the model takes {}", deepstack_.size(), expected));
  }
}

void Projector::extend(Translation& model) const {
  if (family_.type.translate_text != nullptr) family_.type.translate_text(model);
  model.nest("text_config", files().metadata().source());
  model.set_text("model_type", family_.model_type);
  family_.type.translate(headers_, model);
}

Config Projector::preprocessor() const {
  const auto channels = [&](std::string_view key) {
    return fmt::to_string(fmt::join(headers_.find<std::vector<double>>(key).value_or(std::vector{0.5}), ", "));
  };
  return Config::parse(fmt::format(R"({{"do_normalize": true, "image_mean": [{}], "image_std": [{}], {}}})",
                                   channels("image_mean"), channels("image_std"), family_.type.sizing(headers_)),
                       fmt::format("{}, read as a preprocessor_config.json", files().metadata().source()));
}

std::optional<std::string> Projector::renamed(std::string_view tensor) const {
  if (tensor.starts_with("a.") || tensor.starts_with("mm.a.")) return fmt::format("model.audio_tower.{}", tensor);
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
