#include "models/quantization.h"

#include <algorithm>

#include <fmt/format.h>

#include "models/config_values.h"
#include "models/quantization/methods.h"
#include "spec/weight_codes.h"

namespace quire {
namespace {

/// Older tools do not give their name, but each has a key that no other has.
std::string quantization_method(const Config& section, std::string_view unnamed) {
  if (std::string name = quant::read_name(section, {"quant_method"}); !name.empty()) return name;
  if (section.mentions("quant_algo") || section.mentions("producer") || section.is_section("quantization"))
    return "modelopt";
  if (section.mentions("desc_act") || section.mentions("damp_percent")) return "gptq";
  if (section.mentions("w_bit")) return "awq";
  if (section.mentions("load_in_4bit") || section.mentions("load_in_8bit")) return "bitsandbytes";
  return std::string(section.mentions("bits") ? unnamed : "");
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
  if (!section) section = config.section("compression_config");
  if (section && !section->keys().empty()) quantization.describe(*section, "mlx");
  return quantization;
}

void Quantization::describe(const Config& section, std::string_view unnamed) {
  const std::string name = quantization_method(section, unnamed);
  if (name == "mlx") {
    quant::describe_mlx(section, *this);
  } else if (name == "fp8" || name == "fbgemm_fp8") {
    quant::describe_fp8(section, *this);
  } else if (name == "mxfp4") {
    method = Method::mxfp4_experts;
  } else if (name == "awq") {
    quant::describe_awq(section, *this);
  } else if (name == "gptq") {
    quant::describe_gptq(section, *this);
  } else if (name == "compressed-tensors" || name == "compressed_tensors") {
    quant::describe_compressed_tensors(section, *this);
  } else if (name.starts_with("modelopt")) {
    quant::describe_modelopt(section, *this);
  } else {
    quant::refuse(section, "quant_method", name.empty() ? "missing" : fmt::format("'{}'", name),
                  "awq, gptq, compressed-tensors, modelopt, fp8, fbgemm_fp8, mxfp4 and MLX's");
  }
}

ModuleSet& Quantization::modules_in(const Form& form) {
  const auto found = std::ranges::find(rules, form, &Rule::form);
  return found != rules.end() ? found->modules : rules.emplace_back(Rule{form}).modules;
}

Quantization::Form Quantization::form_of(std::string_view module, int columns) const {
  const auto rule = std::ranges::find_if(rules, [&](const Rule& one) { return one.modules.contains(module); });
  const Form form = rule == rules.end() ? usual : rule->form;
  // Most tools leave a matrix alone if its last group would be partial.
  const bool whole_groups = method == Method::mlx || (is_coded(form.format) && method != Method::gptq);
  return whole_groups && form.tile_columns != Form::kAll && columns % form.tile_columns != 0 ? plain : form;
}

}  // namespace quire
