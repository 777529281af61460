#include "models/model.h"

#include <algorithm>
#include <array>

#include "models/families.h"
#include "models/recorder.h"

namespace quire {
namespace {

struct Family {
  std::string_view model_type;
  Model (*describe)(const Config&);
  std::string_view quant_method;  ///< The one quantised form that its checkpoints may have.
};

constexpr std::array kFamilies{
    Family{"gemma3", families::gemma3},
    Family{"gemma3_text", families::gemma3},
    Family{"gpt_oss", families::gpt_oss, "mxfp4"},
    Family{"llama", families::llama},
    Family{"mistral", families::mistral},
    Family{"qwen2", families::qwen2},
    Family{"qwen3", families::qwen3},
};

void refuse_unknown_quantization(const Config& config, const Family& family) {
  for (const std::string_view key : {"quantization_config", "quantization"}) {
    const std::optional<Config> section = config.section(key);
    if (!section) continue;
    const auto method = section->get<std::string>("quant_method", "MLX");
    if (method == family.quant_method) continue;
    config.reject(key, fmt::format("describes {} quantised weights, which are not supported; use the bf16, f16 or f32 "
                                   "model, with --quantize q8_0 or q4_0 to save memory",
                                   method));
  }
}

}  // namespace

Model describe_model(const Config& config) {
  const auto type = config.get<std::string>("model_type");
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == kFamilies.end()) {
    std::string known;
    for (const Family& one : kFamilies) known += fmt::format("{}{}", known.empty() ? "" : ", ", one.model_type);
    const auto classes = config.get<std::vector<std::string>>("architectures", {});
    config.reject("model_type",
                  fmt::format("is '{}'{}, which is not a supported architecture; choose a model of type {}", type,
                              classes.empty() ? "" : " (" + classes.front() + ")", known));
  }
  Model model = family->describe(config);
  model.family = type;
  refuse_unknown_quantization(config, *family);
  return model;
}

LoadedModel load_model(const Model& model, const WeightFiles& files, Backend& backend, const LoadOptions& options) {
  Recorder recorder(files, backend, options);
  const BufferId logits = model.forward(recorder);
  return std::move(recorder).finish(logits);
}

}  // namespace quire
