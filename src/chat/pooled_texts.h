#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace quire {

/// Texts to embed, or documents to score against a query, whichever dialect they came in.
struct PooledTexts {
  struct Input {
    std::optional<std::string> text;
    std::vector<TokenId> tokens;  ///< In place of a text. Nothing is put around them.
    std::string field;            ///< What errors call it.
  };

  std::vector<Input> inputs;
  std::optional<std::string> query;  ///< With one, the inputs are documents.

  std::optional<std::string> prompt_name;  ///< Which of an embedding model's own prompts goes before each text.
  std::optional<std::string> instruction;  ///< What a reranker that is a decoder judges documents by.

  /// If set, an input is cut to so many tokens, or to the model's context. Otherwise a longer one is refused.
  std::optional<int> cut_to;
  std::optional<int> cut_documents_to;  ///< Before that, and not counting the query.

  std::optional<int> dimensions;  ///< So many of each embedding's will be used.

  EngineRequest request;  ///< For every input, but for its prompt.
};

/// The engine's request for each input. Control tokens that a text spells stay text. Throws Error(bad_request or
/// context_length), naming the input.
std::vector<EngineRequest> requests_for(const PooledTexts& texts, const Engine& engine);

}  // namespace quire
