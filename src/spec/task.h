#pragma once

namespace quire {

/// What a model is for.
enum class Task { generate, embed, rerank };

}  // namespace quire
