// Which models there are, in Ollama's terms.

#include <fmt/chrono.h>

#include "base/hash.h"
#include "dialects/fields/field.h"
#include "dialects/resources/resources.h"

namespace quire::resources {
namespace {

/// Clients look at it to learn what the API has, so it is that of the release whose API this follows.
constexpr std::string_view kOllamaVersion = "0.13.0";

/// A model stays until its room is needed.
constexpr std::string_view kNeverExpires = "9999-01-01T00:00:00Z";

std::string started_at(const Pipeline& pipeline) {
  return fmt::format("{:%FT%T}Z", fmt::gmtime(pipeline.started));
}

void write_details(const ModelCard& card, JsonWriter& json) {
  std::string level = card.weight_format;
  std::ranges::transform(level, level.begin(), [](unsigned char letter) { return std::toupper(letter); });
  json.key("details").object([&] {
    json.member("parent_model", "").member("format", "").member("family", card.family);
    json.key("families").array([&] { json.value(card.family); });
    json.member("parameter_size", "").member("quantization_level", level);
  });
  json.key("capabilities").array([&] {
    if (card.task == Task::embed) json.value("embedding");
    if (card.task != Task::generate) return;
    json.value("completion");
    if (!card.chat_template.empty()) json.value("tools");
    if (card.sees_images) json.value("vision");
    if (card.thinks) json.value("thinking");
    if (card.fills_in) json.value("insert");
  });
}

/// Clients use `digest` only to tell entries apart, so it is that of the name.
void write_entry(const std::string& name, const ModelCard& card, JsonWriter& json) {
  json.member("name", name)
      .member("model", name)
      .member("size", card.weight_bytes)
      .member("digest", to_hex(sha256(name)));
  write_details(card, json);
}

}  // namespace

Resource get_ollama_version(Pipeline& /*pipeline*/, const Call& /*call*/) {
  return json_object(
      [](JsonWriter& json) { json.member("version", kOllamaVersion).member("quire_version", QUIRE_VERSION); });
}

Resource list_ollama_models(Pipeline& pipeline, const Call& /*call*/) {
  return json_object([&](JsonWriter& json) {
    json.key("models").array([&] {
      for (ModelStatus& model : pipeline.models.list()) {
        model.adapters.insert(model.adapters.begin(), model.name);
        for (const std::string& name : model.adapters) {
          json.object([&] { write_entry(name, model.card, json.member("modified_at", started_at(pipeline))); });
        }
      }
    });
  });
}

Resource list_loaded_ollama_models(Pipeline& pipeline, const Call& /*call*/) {
  return json_object([&](JsonWriter& json) {
    json.key("models").array([&] {
      for (const auto& loaded : pipeline.models.observe()) {
        const EngineInfo& info = loaded->model().engine.info();
        json.object([&] {
          write_entry(loaded->model_name(), ModelCard::of(loaded->model()), json);
          json.member("size_vram", info.placement.weights().gpu).member("context_length", info.max_context);
          json.member("expires_at", kNeverExpires);
        });
      }
    });
  });
}

Resource show_ollama_model(Pipeline& pipeline, const Call& call) {
  const ModelCard card = pipeline.models.describe({Field::parse(call.body).first_of({"model", "name"}).string()}).card;
  return json_object([&](JsonWriter& json) {
    json.member("modified_at", started_at(pipeline)).member("template", card.chat_template);
    json.member("modelfile", "").member("parameters", "");
    write_details(card, json);
    json.key("model_info").object([&] {
      json.member("general.architecture", card.family).member(card.family + ".context_length", card.context);
      if (card.task == Task::embed) json.member(card.family + ".embedding_length", card.dimensions);
    });
  });
}

}  // namespace quire::resources
