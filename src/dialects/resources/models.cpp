// Which models there are, in OpenAI's and Anthropic's terms.

#include <map>

#include <fmt/chrono.h>

#include "dialects/resources/resources.h"

namespace quire::resources {
namespace {

/// OpenAI's members and then Anthropic's, since both have these routes. `adapter` may be empty.
void describe_model(const Pipeline& pipeline, const ModelStatus& model, const std::string& adapter, JsonWriter& json) {
  constexpr std::array kTasks{"generate", "embed", "rerank"};
  const std::string& name = adapter.empty() ? model.name : adapter;
  json.member("id", name).member("object", "model").member("created", pipeline.started);
  json.member("owned_by", "quire").member("max_model_len", model.card.context);
  json.member("type", "model").member("display_name", name).member("lifecycle", "active");
  json.member("created_at", fmt::format("{:%FT%T}Z", fmt::gmtime(pipeline.started)));
  json.member("max_input_tokens", model.card.context);
  json.member("task", kTasks.at(static_cast<std::size_t>(model.card.task))).member("loaded", model.is_loaded);
  if (!adapter.empty()) json.member("parent", model.name);
}

}  // namespace

Resource get_models(Pipeline& pipeline, const Call& /*call*/) {
  return json_object([&](JsonWriter& json) {
    json.member("object", "list").key("data").array([&] {
      for (const ModelStatus& model : pipeline.models.list()) {
        json.object([&] { describe_model(pipeline, model, "", json); });
        for (const std::string& adapter : model.adapters)
          json.object([&] { describe_model(pipeline, model, adapter, json); });
      }
    });
    json.member("has_more", false);
  });
}

Resource get_model(Pipeline& pipeline, const Call& call) {
  const ModelStatus model = pipeline.models.describe({call.argument});
  const bool is_adapter = std::ranges::count(model.adapters, call.argument) > 0;
  return json_object([&](JsonWriter& json) { describe_model(pipeline, model, is_adapter ? call.argument : "", json); });
}

Resource get_tokenizer_info(Pipeline& pipeline, const Call& call) {
  const std::unique_ptr<ModelLease> lease = pipeline.models.acquire({call.model});
  const ChatModel& model = lease->wait();
  const EngineInfo& info = model.engine.info();
  std::map<std::string, std::string> members = info.generation.named_tokens;
  if (!info.generation.end_tokens.empty()) {
    members.emplace("eos_token", model.engine.tokenizer().bytes(info.generation.end_tokens.front()));
  }
  if (const auto& chat_template = model.prompt_builder.chat_template())
    members["chat_template"] = chat_template->source();
  return json_object([&](JsonWriter& json) {
    json.member("tokenizer_class", "PreTrainedTokenizerFast").member("model_max_length", info.max_context);
    for (const auto& [name, text] : members) json.member(name, text);
  });
}

}  // namespace quire::resources
