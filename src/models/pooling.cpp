#include "models/pooling.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "formats/sentence_modules.h"
#include "formats/weight_files.h"
#include "models/config_values.h"
#include "models/model.h"
#include "models/safetensors_source.h"
#include "models/weights.h"
#include "spec/dequantize.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

struct ModeName {
  std::string_view name;
  std::string_view flag;  ///< Older files have one for each mode.
  Pooling::Mode mode;
};

constexpr auto kPoolingModes = std::to_array<ModeName>({
    {"cls", "pooling_mode_cls_token", Pooling::Mode::first},
    {"lasttoken", "pooling_mode_lasttoken", Pooling::Mode::last},
    {"mean", "pooling_mode_mean_tokens", Pooling::Mode::mean},
    {"max", "pooling_mode_max_tokens", Pooling::Mode::max},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::Mode::mean_sqrt_length},
    {"weightedmean", "pooling_mode_weightedmean_tokens", Pooling::Mode::weighted_mean},
});

Config config_if_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored) ? Config::read(file) : Config::parse("{}", file.string());
}

void read_pooling_module(const Config& config, Pooling& pooling) {
  const auto named = config.find<std::vector<std::string>>("pooling_mode");
  const auto is_chosen = [&](const ModeName& one) {
    return named ? std::ranges::count(*named, one.name) > 0 : config.get(one.flag, false);
  };
  if (std::ranges::count_if(kPoolingModes, is_chosen) != 1 || (named && named->size() != 1)) {
    config.reject("pooling_mode",
                  "must be exactly one of cls, lasttoken, mean, max, mean_sqrt_len_tokens and weightedmean");
  }
  pooling.mode = std::ranges::find_if(kPoolingModes, is_chosen)->mode;
  pooling.pools_prompt = config.get("include_prompt", true);
}

void read_prompts(const Config& config, Pooling& pooling) {
  if (const std::optional<Config> prompts = config.section("prompts")) {
    for (const std::string& name : prompts->keys()) pooling.prompts[name] = prompts->get<std::string>(name, "");
  }
  const auto usual = config.find<std::string>("default_prompt_name");
  if (usual && !pooling.prompts.contains(*usual)) config.reject("default_prompt_name", "is not among the prompts");
  if (usual) pooling.default_prompt = pooling.prompts[*usual];
}

Pooling read_embedder(const fs::path& folder, const std::vector<SentenceModule>& modules) {
  Pooling pooling;
  for (std::size_t at = 0; at < modules.size(); ++at) {
    const auto& [type, own] = modules[at];
    if (at == 1 && type == "Pooling") {
      read_pooling_module(Config::read(folder / own / "config.json"), pooling);
    } else if (at > 1 && type == "Dense" && !pooling.normalizes) {
      pooling.dense_folders.push_back(folder / own);
    } else if (at > 1 && type == "Normalize") {
      pooling.normalizes = true;
    } else if (at > 0 || type != "Transformer") {
      fail(ErrorKind::bad_file,
           "{}: module {} is a {:.64}, but the supported order is Transformer, Pooling, any Dense, and then Normalize",
           (folder / kModulesFile).string(), at, type);
    }
  }
  read_prompts(config_if_present(folder / kPromptsFile), pooling);
  return pooling;
}

/// The tokenizer's limit may be an enormous number that stands for none.
std::optional<int> read_most_tokens(const fs::path& folder, const Config& settings, int context) {
  const double of_tokenizer =
      config_if_present(folder / "tokenizer_config.json").get<double>("model_max_length", context);
  const double most = settings.get("max_seq_length", of_tokenizer);
  return most >= 1 && most < context ? std::optional(static_cast<int>(most)) : std::nullopt;
}

/// Qwen3-Reranker's first release has the files of a chat model, and only its name says otherwise.
bool is_named_reranker(const fs::path& folder) {
  std::error_code ignored;
  fs::path named = fs::weakly_canonical(folder, ignored);
  if (named.parent_path().filename() == "snapshots") named = named.parent_path().parent_path();
  return lower_case(named.filename().string()).find("rerank") != std::string::npos;
}

}  // namespace

HeadLayer HeadLayer::of(const std::vector<Projection>& parts, int inputs) {
  HeadLayer layer;
  for (const Projection& part : parts) {
    for (int row = 0; row < part.rows.count; ++row) {
      layer.bias.push_back(part.bias.empty() ? 0 : part.bias[row]);
      layer.weights.resize(layer.weights.size() + inputs);
      if (part.rows.data != nullptr)
        dequantize_row(part.rows, row, inputs, std::span(layer.weights).last(inputs).data());
    }
  }
  return layer;
}

HeadLayer HeadLayer::read(Weights& weights, const std::string& module, int outputs, int inputs) {
  return of({weights.linear(module, outputs, inputs, weights.has(module + ".bias"))}, inputs);
}

HeadLayer HeadLayer::difference() const {
  HeadLayer one{std::vector<float>(weights.size() / 2), {bias[0] - bias[1]}};
  for (std::size_t at = 0; at < one.weights.size(); ++at)
    one.weights[at] = weights[at] - weights[one.weights.size() + at];
  return one;
}

void read_pooling(const Config& config, Model& model) {
  using enum Pooling::Mode;
  const auto type = static_cast<GgufPooling>(config.get(kGgufPoolingKey, 0));
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  const bool classifies = !classes.empty() && classes.front().ends_with("ForSequenceClassification");
  if (type == GgufPooling::rank || (classifies && (model.is_text_encoder || model.judges_documents()))) {
    if (!model.is_text_encoder && !model.judges_documents()) {
      config.reject("model_type", "is no family whose rerankers are supported; those are BERT, XLM-RoBERTa and Qwen3");
    }
    if (const std::optional<Config> labels = config.section("id2label"); labels && labels->keys().size() != 1) {
      config.reject("id2label",
                    "has several labels, but only a classifier with one, which is a reranker, is supported");
    }
    model.pooling = {.task = Task::rerank, .mode = model.is_text_encoder ? first : last};
  } else if (type != GgufPooling::none) {
    // A GGUF file does not say whether its model normalises. Nearly all do, and its readers take that for granted.
    model.pooling = {.mode = type == GgufPooling::mean    ? mean
                             : type == GgufPooling::first ? first
                                                          : last,
                     .normalizes = true};
  }
}

void read_pooling_beside(const fs::path& folder, Model& model) {
  const std::vector<SentenceModule> modules = read_sentence_modules(folder);
  const auto has = [&](std::string_view type) { return std::ranges::count(modules, type, &SentenceModule::type) > 0; };
  const bool classifies = model.pooling && model.pooling->task == Task::rerank;
  if (has("Pooling") && !classifies) model.pooling = read_embedder(folder, modules);
  if (!model.pooling && model.judges_documents() && (has("LogitScore") || is_named_reranker(folder))) {
    model.pooling = {.task = Task::rerank, .mode = Pooling::Mode::last};
  }
  if (!model.pooling) return;
  if (const Config config = Config::read(folder / "config.json");
      !model.is_text_encoder && !config.get("is_causal", true)) {
    config.reject("is_causal", "lets a decoder's tokens see later ones, which is not supported");
  }
  const Config settings = config_if_present(folder / kTransformerSettingsFile);
  model.pooling->most_tokens = read_most_tokens(folder, settings, model.context);
  model.pooling->lowers_case = settings.get("do_lower_case", false);
}

std::vector<HeadLayer> read_dense_layers(const Pooling& pooling, int inputs) {
  std::vector<HeadLayer> layers;
  for (const fs::path& folder : pooling.dense_folders) {
    const Config config = Config::read(folder / "config.json");
    const auto activation = config.get<std::string>("activation_function", "Tanh");
    if (!activation.ends_with("Tanh") && !activation.ends_with("Identity")) {
      config.reject("activation_function", "must be Tanh or Identity");
    }
    const WeightFiles files(folder);
    const SafetensorsSource tensors(files);
    const Quantization none;
    Weights weights(tensors, none);
    const int outputs = read_size(config, "out_features", 0);
    layers.push_back(HeadLayer::read(weights, "linear", outputs, std::exchange(inputs, outputs)));
    layers.back().has_tanh = activation.ends_with("Tanh");
  }
  return layers;
}

}  // namespace quire
