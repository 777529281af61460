// NVIDIA's ModelOpt, whose config names an algorithm for the model or for each module. See fp4.cpp and fp8.cpp for its
// tensors.

#include <fmt/format.h>

#include "models/quantization/methods.h"

namespace quire::quant {
namespace {

Form read_algorithm(const Config& section) {
  const std::string name = read_name(section, {"quant_algo"});
  if (name == "fp8") return {WeightFormat::fp8, Form::kAll, Form::kAll};
  if (name == "fp8_per_channel_per_token") return {WeightFormat::fp8, 1, Form::kAll};
  if (name == "fp8_pb_wo") return {WeightFormat::fp8, kUsualBlock, kUsualBlock};
  if (name == "mxfp8") return {WeightFormat::fp8, 1, 32};
  if (name != "nvfp4" && name != "w4a16_nvfp4") {
    refuse(section, "quant_algo", fmt::format("'{}'", section.get<std::string>("quant_algo", "")),
           "ModelOpt's NVFP4, W4A16_NVFP4, FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO and MXFP8, alone or mixed");
  }
  const int group = section.get("group_size", 16);
  if (group != 16) refuse(section, "group_size", fmt::to_string(group), "NVFP4's groups of 16");
  return {WeightFormat::nvfp4, 1, group};
}

}  // namespace

void describe_modelopt(const Config& section, Quantization& quantization) {
  const Config settings = section.section("quantization").value_or(section);
  section.ignore({"producer", "quantization"});
  settings.ignore({"kv_cache_scheme", "kv_cache_quant_algo", "kv_cache_quantized_layers", "kv_cache_schema_version"});
  for (const char* key : {"exclude_modules", "ignore"}) {
    quantization.modules_in(quantization.plain).add_list(settings, key);
  }
  const std::string algorithm = read_name(settings, {"quant_algo"});
  if (algorithm.empty() && !settings.is_section("config_groups")) return;  // At most the KV cache is quantised.

  quantization.method = Method::modelopt;
  if (const std::optional<Config> layers = settings.section("quantized_layers")) {
    for (const auto& [module, own] : layers->sections()) quantization.modules_in(read_algorithm(own)).add_name(module);
  } else if (algorithm.empty() || algorithm == "mixed_precision") {
    describe_groups(settings, quantization);
  }
  if (!algorithm.empty() && algorithm != "mixed_precision") quantization.usual = read_algorithm(settings);
  leave_plain(quantization, {});
  settings.ignore({"config_groups", "quantized_layers"});
}

}  // namespace quire::quant
