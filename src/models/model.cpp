#include "models/model.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <fmt/format.h>

#include "models/families.h"
#include "models/harmless_keys.h"
#include "models/recipe.h"
#include "models/recorder.h"

namespace quire {
namespace {

struct Family {
  std::string_view model_type;
  Model (*describe)(const Config&);
};

constexpr std::array kFamilies{
    Family{"bert", families::bert},
    Family{"deepseek_v3", families::deepseek_v3},
    Family{"deepseek_v32", families::deepseek_v32},
    Family{"gemma3", families::gemma3},
    Family{"gemma3_text", families::gemma3},
    Family{"gemma4", families::gemma4},
    Family{"gemma4_text", families::gemma4},
    Family{"gemma4_unified", families::gemma4_unified},
    Family{"gemma4_unified_text", families::gemma4_unified},
    Family{"glm4_moe", families::glm4_moe},
    Family{"glm4_moe_lite", families::glm4_moe_lite},
    Family{"glm_moe_dsa", families::glm_moe_dsa},
    Family{"gpt_oss", families::gpt_oss},
    Family{"granite", families::granite},
    Family{"granitemoe", families::granitemoe},
    Family{"granitemoehybrid", families::granitemoehybrid},
    Family{"granitemoeshared", families::granitemoe},
    Family{"idefics3", families::smolvlm},
    Family{"kimi_k2", families::deepseek_v3},
    Family{"lfm2", families::lfm2},
    Family{"lfm2_moe", families::lfm2_moe},
    Family{"llama", families::llama},
    Family{"minimax_m2", families::minimax_m2},
    Family{"ministral", families::mistral},
    Family{"ministral3", families::mistral},
    Family{"mistral", families::mistral},
    Family{"mistral3", families::mistral3},
    Family{"mixtral", families::mixtral},
    Family{"nemotron_h", families::nemotron_h},
    Family{"phi3", families::phi3},
    Family{"qwen2", families::qwen2},
    Family{"qwen2_5_vl", families::qwen2_5_vl},
    Family{"qwen2_5_vl_text", families::qwen2_5_vl},
    Family{"qwen3", families::qwen3},
    Family{"qwen3_5", families::qwen3_5},
    Family{"qwen3_5_moe", families::qwen3_5_moe},
    Family{"qwen3_5_moe_text", families::qwen3_5_moe},
    Family{"qwen3_5_text", families::qwen3_5},
    Family{"qwen3_moe", families::qwen3_moe},
    Family{"qwen3_next", families::qwen3_next},
    Family{"qwen3_vl", families::qwen3_vl},
    Family{"qwen3_vl_moe", families::qwen3_vl_moe},
    Family{"qwen3_vl_moe_text", families::qwen3_vl_moe},
    Family{"qwen3_vl_text", families::qwen3_vl},
    Family{"roberta", families::roberta},
    Family{"smollm3", families::smollm3},
    Family{"smolvlm", families::smolvlm},
    Family{"xlm-roberta", families::roberta},
};

}  // namespace

Model describe_model(const Config& config, const std::optional<Config>& preprocessor) {
  const auto type = config.get<std::string>("model_type");
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == kFamilies.end()) {
    const auto classes = config.get<std::vector<std::string>>("architectures", {});
    auto listed = std::views::transform(kFamilies, &Family::model_type) |
                  std::views::filter([](std::string_view name) { return !name.ends_with("_text"); });
    config.reject("model_type",
                  fmt::format("is '{}'{}, which is not a supported architecture; choose a model of type {}", type,
                              classes.empty() ? "" : " (" + classes.front() + ")", fmt::join(listed, ", ")));
  }
  Model model = family->describe(config);
  model.family = type;
  read_pooling(config, model);
  model.config = config.canonical_text();
  model.quantization = Quantization::read(config);
  model.unapplied = {unapplied_model_keys(config)};
  if (model.encoder && preprocessor) {
    read_recipe(*preprocessor, model.encoder->vision);
    model.unapplied.push_back(unapplied_preprocessor_keys(*preprocessor));
  }
  return model;
}

LoadedModel load_model(const Model& model, const TensorSource& tensors, WeightSink& backend, const LoadOptions& options,
                       const DraftSource* draft) {
  Weights weights(tensors, model.quantization);
  Recorder recorder(weights, backend, options, model.task());
  const bool sees = model.encoder && !model.pooling;
  std::optional<EncoderProgram> encoder = sees ? model.encoder->record(recorder) : std::nullopt;
  recorder.set_feature_sets(encoder ? static_cast<int>(encoder->features.size()) : 0);
  recorder.begin_adapting(options.adapters, model.layers.empty() ? 0 : model.layers.front().head_dim);
  const BufferId logits = model.forward(recorder);
  recorder.end_adapting();
  if (model.pooling && !options.counts_only) {
    for (HeadLayer& layer : read_dense_layers(*model.pooling, recorder.whole(logits).width)) {
      recorder.add_to_head(std::move(layer));
    }
  }
  std::optional<Weights> draft_weights;
  if (draft != nullptr) {
    recorder.begin_draft_model(draft_weights.emplace(draft->tensors, draft->model.quantization), model, logits);
    draft->model.forward(recorder);
  }
  LoadedModel loaded = std::move(recorder).finish(logits);
  loaded.unused = weights.unused();
  for (RotaryTable& table : loaded.rotary_tables) {
    if (table.rope.growth) table.rope.growth->bound = options.bound;
  }
  if (encoder) {
    loaded.program.encoder = std::move(encoder);
    loaded.vision = model.encoder->vision;
  }
  return loaded;
}

}  // namespace quire
