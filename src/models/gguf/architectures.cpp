#include "models/gguf/architectures.h"

#include <algorithm>
#include <array>
#include <set>

#include "formats/gguf/projector_file.h"
#include "models/config_values.h"
#include "models/gguf/architectures/common.h"
#include "models/gguf/model.h"
#include "models/gguf/projector.h"
#include "models/gguf/translation.h"
#include "models/pooling.h"

namespace quire::gguf {
namespace {

constexpr std::array kPublishers{deepseek_architectures, ibm_architectures,   minimax_architectures,
                                 nvidia_architectures,   phi_architectures,   gemma_architectures,
                                 lfm2_architectures,     llama_architectures, openai_architectures,
                                 qwen_architectures,     bert_architectures};

/// What every family has.
void translate_outline(Translation& model, bool is_text_encoder) {
  if (!model.find<bool>("attention.causal").value_or(true) && !is_text_encoder) {
    model.reject("attention.causal", "marks an embedding model whose tokens see later ones, which only a BERT may do");
  }
  if (const int pooling = model.find<int>("pooling_type").value_or(0); pooling != 0) {
    if (pooling < 0 || pooling > static_cast<int>(GgufPooling::rank)) model.reject("pooling_type", "is not known");
    model.set(kGgufPoolingKey, pooling);
  }
  model.set("vocab_size", model.rows_of("token_embd.weight"));
  model.set("tie_word_embeddings", !model.has_tensor("output.weight"));
  model.set("num_hidden_layers", model.layers());
  model.set("num_attention_heads", model.in_all_layers("attention.head_count"));
  model.copy("embedding_length", "hidden_size");
  model.copy("context_length", "max_position_embeddings");
  if (is_text_encoder) return;
  model.set("attention_bias", model.any_layer_has("attn_output.bias"));
  // Nemotron's RMS norms may go by the other name.
  constexpr std::string_view kEpsilon = "attention.layer_norm_rms_epsilon";
  constexpr std::string_view kOther = "attention.layer_norm_epsilon";
  model.copy(!model.contains(kEpsilon) && model.contains(kOther) ? kOther : kEpsilon, "rms_norm_eps");
  model.copy_if_present("final_logit_softcapping", "final_logit_softcapping");
}

}  // namespace

const Architecture& architecture_of(const Files& files) {
  const Metadata& metadata = files.metadata();
  refuse_projector(metadata);
  if (const auto type = metadata.get<std::string_view>("general.type", "model"); type != "model") {
    metadata.reject("general.type", fmt::format("is '{}'; give the file of the model itself", shown(type)));
  }
  if (constexpr std::string_view kRotated = "prism.hadamard.version"; metadata.contains(kRotated)) {
    metadata.reject(kRotated, "marks rotated weights, which are not supported");
  }
  return named_architecture(metadata);
}

const Architecture& named_architecture(const Metadata& metadata) {
  constexpr std::string_view kKey = "general.architecture";
  const auto name = metadata.get<std::string_view>(kKey);
  std::set<std::string_view> known;
  for (const auto architectures : kPublishers) {
    for (const Architecture& architecture : architectures()) {
      if (architecture.name == name) return architecture;
      known.insert(architecture.name);
    }
  }
  metadata.reject(kKey, fmt::format("is '{}', which is not a supported architecture; choose a model of type {}",
                                    shown(name), fmt::join(known, ", ")));
}

int count_layers(const Files& files) {
  const std::string_view name = architecture_of(files).name;
  const std::string key = fmt::format("{}.block_count", name);
  const std::int64_t layers = std::int64_t{files.metadata().get<int>(key)} -
                              files.metadata().get(fmt::format("{}.nextn_predict_layers", name), 0);
  if (layers < 1 || layers > kMostLayers) {
    files.metadata().reject(key, fmt::format("gives {} layers, but there must be from 1 to {}", layers, kMostLayers));
  }
  return static_cast<int>(layers);
}

Config read_config(const Files& files, const Projector* projector) {
  const Architecture& architecture = architecture_of(files);
  Translation model(files);
  model.set_text("model_type", architecture.model_type);
  translate_outline(model, architecture.is_text_encoder);
  architecture.translate(model);
  if (projector != nullptr) projector->extend(model);
  return model.finish();
}

}  // namespace quire::gguf
