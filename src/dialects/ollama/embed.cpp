#include "base/interrupts.h"
#include "dialects/endpoints.h"
#include "dialects/fields/pooling_fields.h"
#include "engine/pooler.h"

namespace quire::ollama {
namespace {

/// On this route they always have the length 1.
std::string write_unit_embeddings(const PooledReply& reply, std::optional<int> dimensions) {
  return json_object([&](JsonWriter& json) {
    json.member("model", reply.setup.model).key("embeddings").array([&] {
      for (std::vector<float>& embedding : reply.outputs) {
        check_interrupts();
        shorten(embedding, dimensions, reply.info);
        if (reply.info.pooling && !reply.info.pooling->normalizes) normalize(embedding);
        json.array_of(embedding);
      }
    });
    json.member("total_duration", (system_clock().elapsed() - reply.setup.received).count());
    json.member("load_duration", reply.setup.waited_for_model.count())
        .member("prompt_eval_count", reply.usage.prompt_tokens);
  });
}

ParsedRequest read_embed(const Field& body, const ReadContext& /*context*/) {
  PooledTexts texts = read_pooling_settings(body);
  if (const Field input = body["input"]; input && !input.equals(R"("")")) texts.inputs = read_embedding_inputs(input);
  const std::optional<int> dimensions = texts.dimensions = body["dimensions"].integer(1);
  return {.pooled = std::move(texts),
          .write_pooled = [dimensions](const PooledReply& reply) { return write_unit_embeddings(reply, dimensions); }};
}

ParsedRequest read_embed_one(const Field& body, const ReadContext& /*context*/) {
  PooledTexts texts = read_pooling_settings(body);
  if (std::string text = body["prompt"].optional_string().value_or(""); !text.empty()) {
    texts.inputs.push_back({std::move(text), {}, "prompt"});
  }
  const auto write = [](const PooledReply& reply) {
    return json_object([&](JsonWriter& json) {
      json.key("embedding").array_of(reply.outputs.empty() ? std::vector<float>() : reply.outputs.front());
    });
  };
  return {.pooled = std::move(texts), .write_pooled = write};
}

}  // namespace

const Endpoint kEmbed{.read = read_embed, .prompt_field = "input", .vendor = Vendor::ollama, .task = Task::embed};
const Endpoint kEmbedOne{.read = read_embed_one, .vendor = Vendor::ollama, .task = Task::embed};

}  // namespace quire::ollama
