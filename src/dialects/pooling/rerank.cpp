// Reranking, as Cohere, Jina, vLLM and llama.cpp have it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupts.h"
#include "dialects/endpoints.h"
#include "dialects/fields/pooling_fields.h"

namespace quire::pooling {
namespace {

struct RankingOptions {
  std::size_t top = 0;
  std::vector<std::string> documents;  ///< If they are to be returned.
};

/// By logits, which still differ where their sigmoids have rounded to 1.
std::vector<int> best_first(const std::vector<std::vector<float>>& logits) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return logits[index].front(); });
  return order;
}

std::string write_ranking(const PooledReply& reply, const RankingOptions& options) {
  std::vector<int> order = best_first(reply.outputs);
  order.resize(std::min(order.size(), options.top));
  return json_object([&](JsonWriter& json) {
    json.member("id", reply.setup.id).member("object", "list").member("model", reply.setup.model);
    json.key("results").array([&] {
      for (const int index : order) {
        check_interrupts();
        const double logit = reply.outputs[index].front();
        json.object([&] {
          json.member("index", index).member("relevance_score", static_cast<float>(1 / (1 + std::exp(-logit))));
          if (!options.documents.empty())
            json.key("document").object([&] { json.member("text", options.documents[index]); });
        });
      }
    });
    json.key("usage").object([&] {
      json.member("prompt_tokens", reply.usage.prompt_tokens).member("total_tokens", reply.usage.prompt_tokens);
      json.key("prompt_tokens_details").object([&] { json.member("cached_tokens", reply.usage.cached_tokens); });
    });
  });
}

ParsedRequest read_rerank(const Field& body, const ReadContext& /*context*/) {
  PooledTexts texts = read_pooling_settings(body);
  texts.query = body["query"].string();
  texts.instruction = body["instruction"].optional_string();
  if (const int most = body["max_tokens_per_doc"].ceiling(0).value_or(0); most > 0) {
    texts.cut_documents_to = most;
    texts.cut_to = texts.cut_to.value_or(Field::kMaxInt);
  }

  if (const Field fields = body["rank_fields"]; fields && !fields.equals(R"(["text"])")) {
    fields.reject("is not supported; send each document as a string");
  }
  const int top = body["top_n"].ceiling(0).value_or(0);
  RankingOptions options{.top = top > 0 ? static_cast<std::size_t>(top) : kMaxPooledTexts};
  const bool returns_documents = body["return_documents"].boolean().value_or(false);
  for (const Field& document : body["documents"].required().items(kMaxPooledTexts)) {
    const std::string text = document.required().is_string() ? document.string() : document["text"].string();
    texts.inputs.push_back({text, {}, document.path()});
    if (returns_documents) options.documents.push_back(text);
  }
  return {.pooled = std::move(texts), .write_pooled = [options = std::move(options)](const PooledReply& reply) {
            return write_ranking(reply, options);
          }};
}

}  // namespace

const Endpoint kRerank{.read = read_rerank, .id_prefix = "rerank-", .prompt_field = "documents", .task = Task::rerank};

}  // namespace quire::pooling
