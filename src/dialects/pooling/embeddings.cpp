// OpenAI's embeddings.

#include <span>

#include "base/base64.h"
#include "base/interrupts.h"
#include "dialects/endpoints.h"
#include "dialects/fields/pooling_fields.h"

namespace quire::pooling {
namespace {

std::string write_embeddings(const PooledReply& reply, std::optional<int> dimensions, bool as_base64) {
  return json_object([&](JsonWriter& json) {
    json.member("id", reply.setup.id).member("object", "list").member("model", reply.setup.model);
    json.key("data").array([&] {
      for (int index = 0; std::vector<float> & embedding : reply.outputs) {
        check_interrupts();
        shorten(embedding, dimensions, reply.info);
        json.object([&] {
          json.member("object", "embedding").member("index", index++).key("embedding");
          as_base64 ? json.value(to_base64(std::as_bytes(std::span(embedding)))) : json.array_of(embedding);
        });
      }
    });
    json.key("usage").object([&] {
      json.member("prompt_tokens", reply.usage.prompt_tokens).member("total_tokens", reply.usage.prompt_tokens);
      json.key("prompt_tokens_details").object([&] { json.member("cached_tokens", reply.usage.cached_tokens); });
    });
  });
}

ParsedRequest read_embeddings(const Field& body, const ReadContext& /*context*/) {
  PooledTexts texts = read_pooling_settings(body);
  texts.inputs = read_embedding_inputs(body["input"]);
  if (texts.inputs.empty()) body["input"].reject("must not be an empty list");
  const std::string encoding = body["encoding_format"].optional_string().value_or("float");
  if (encoding != "float" && encoding != "base64") body["encoding_format"].reject_unsupported("float or base64");
  const std::optional<int> dimensions = texts.dimensions = body["dimensions"].integer(1);
  return {.pooled = std::move(texts),
          .write_pooled = [dimensions, as_base64 = encoding == "base64"](const PooledReply& reply) {
            return write_embeddings(reply, dimensions, as_base64);
          }};
}

}  // namespace

const Endpoint kEmbeddings{.read = read_embeddings, .id_prefix = "embd-", .prompt_field = "input", .task = Task::embed};

}  // namespace quire::pooling
