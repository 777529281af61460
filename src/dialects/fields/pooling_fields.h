#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "chat/pooled_texts.h"
#include "dialects/fields/field.h"

namespace quire {

// What the dialects' requests for embeddings and scores share. Each throws Error(bad_request), naming the field.

inline constexpr std::size_t kMaxPooledTexts = 2048;

/// How texts are cut, and the cache's settings; and no inputs yet.
PooledTexts read_pooling_settings(const Field& body);

/// A string, a list of token ids, or a list of either.
std::vector<PooledTexts::Input> read_embedding_inputs(const Field& field);

/// Keeps an embedding's first `dimensions`, if that is given. What had the length 1 still has it.
void shorten(std::vector<float>& embedding, std::optional<int> dimensions, const EngineInfo& info);

}  // namespace quire
