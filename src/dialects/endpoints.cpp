#include "dialects/endpoints.h"

#include <array>

namespace quire {

std::span<const EndpointPath> endpoint_paths() {
  static constexpr auto kPaths = std::to_array<EndpointPath>({
      {"/v1/chat/completions", &openai::kChatCompletions},
      {"/v1/completions", &openai::kCompletions},
      {"/tokenize", &openai::kTokenize},
      {"/detokenize", &openai::kDetokenize},
      {"/v1/cache/pins", &openai::kPins},
      {"/v1/messages", &anthropic::kMessages},
      {"/v1/messages/count_tokens", &anthropic::kCountTokens},
      {"/v1/responses", &responses::kResponses},
      {"/v1/responses/input_tokens", &responses::kInputTokens},
      {"/v1/responses/compact", &responses::kCompact},
      {"/v1/embeddings", &pooling::kEmbeddings},
      {"/v1/rerank", &pooling::kRerank},
      {"/v2/rerank", &pooling::kRerank},
      {"/rerank", &pooling::kRerank},
      {"/infill", &infill::kInfill},
      {"/api/chat", &ollama::kChat},
      {"/api/generate", &ollama::kGenerate},
      {"/api/embed", &ollama::kEmbed},
      {"/api/embeddings", &ollama::kEmbedOne},
  });
  return kPaths;
}

}  // namespace quire
