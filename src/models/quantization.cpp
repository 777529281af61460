#include "models/quantization.h"

#include <fmt/format.h>

#include "models/config_values.h"

namespace quire {
namespace {

using Form = Quantization::Form;

/// A module's name without the wrappers, which differ from one checkpoint to the next.
std::string_view unwrapped(std::string_view module) {
  while (module.starts_with("model.") || module.starts_with("language_model.")) {
    module.remove_prefix(module.find('.') + 1);
  }
  return module;
}

Form read_mlx_form(const Config& section) {
  const auto mode = section.get<std::string>("mode", "affine");
  if (mode == "mxfp4") return {WeightFormat::mxfp4};
  constexpr std::string_view kSupported = "the supported MLX types are affine with 4, 6 or 8 bits, and mxfp4";
  if (mode != "affine") section.reject("mode", fmt::format("is '{}', but {}", mode, kSupported));
  const int bits = section.get("bits", 4);
  if (bits != 4 && bits != 6 && bits != 8) section.reject("bits", fmt::format("is {}, but {}", bits, kSupported));
  const int group = read_size(section, "group_size", 64);
  if (group % 32 != 0) section.reject("group_size", fmt::format("is {}, but must be a multiple of 32", group));
  return {bits == 4 ? WeightFormat::affine4 : bits == 6 ? WeightFormat::affine6 : WeightFormat::affine8, 1, group};
}

void read_mlx(const Config& section, Quantization& quantization) {
  quantization.method = Quantization::Method::mlx;
  quantization.usual = read_mlx_form(section);
  for (const std::string& key : section.keys()) {
    if (const std::optional<Config> own = section.is_section(key) ? section.section(key) : std::nullopt) {
      quantization.own.emplace(unwrapped(key), read_mlx_form(*own));
    } else if (key.find('.') != std::string::npos && !section.get(key, true)) {
      quantization.own.emplace(unwrapped(key), quantization.plain);
    }
  }
  // MLX's converters leave encoders alone.
  for (const char* encoder : {"visual", "vision_tower", "vision_model"})
    quantization.own.emplace(encoder, quantization.plain);
}

void read_fp8(const Config& section, Quantization& quantization) {
  const auto tile = section.get<std::vector<int>>("weight_block_size", {128, 128});
  if (tile.size() != 2 || tile[0] < 1 || tile[1] < 1 || tile[1] % 32 != 0) {
    section.reject("weight_block_size", "must be rows and columns, with the columns a multiple of 32");
  }
  if (section.get<std::string>("fmt", "e4m3") != "e4m3") section.reject("fmt", "must be e4m3");
  quantization.method = Quantization::Method::fp8;
  quantization.usual = {WeightFormat::fp8, tile[0], tile[1]};
  quantization.own = {{"embed_tokens", quantization.plain}, {"lm_head", quantization.plain}};
  for (const std::string& module : section.get<std::vector<std::string>>("modules_to_not_convert", {})) {
    quantization.own.emplace(unwrapped(module), quantization.plain);
  }
}

}  // namespace

Quantization Quantization::read(const Config& config) {
  Quantization quantization;
  const Config text = text_config(config);
  for (const Config* part : {&config, &text}) {
    const auto type = part->get<std::string>("dtype", part->get<std::string>("torch_dtype", ""));
    if (type == "float32") quantization.plain.format = WeightFormat::f32;
    if (type == "float16") quantization.plain.format = WeightFormat::f16;
  }
  quantization.usual = quantization.plain;

  std::optional<Config> section = config.section("quantization");
  if (!section) section = config.section("quantization_config");
  if (!section) section = text.section("quantization_config");
  if (!section) return quantization;
  const std::optional<std::string> method = section->find<std::string>("quant_method");
  if (!method && section->mentions("bits")) {
    read_mlx(*section, quantization);
  } else if (method == "fp8") {
    read_fp8(*section, quantization);
  } else if (method == "mxfp4") {
    quantization.method = Method::mxfp4_experts;
  } else {
    section->reject("quant_method", fmt::format("is '{}', which is not supported; use a GGUF, MLX, FP8 or MXFP4 model, "
                                                "or the unquantised one with --quantize q8_0 or q4",
                                                method.value_or("")));
  }
  return quantization;
}

Form Quantization::form_of(std::string_view module, int columns) const {
  Form form = usual;
  for (module = unwrapped(module);; module = module.substr(0, module.rfind('.'))) {
    const auto found = own.find(module);
    if (found != own.end()) form = found->second;
    if (found != own.end() || module.find('.') == std::string_view::npos) break;
  }
  return method == Method::mlx && columns % form.tile_columns != 0 ? plain : form;
}

}  // namespace quire
