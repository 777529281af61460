#pragma once

#include "engine/engine.h"

namespace quire {

/// Throws Error(bad_request or context_length), naming the field as the HTTP API does.
void validate(const EngineRequest& request, const EngineInfo& info);

/// Throws Error(bad_request), naming `model`, unless that is what the model is for.
void require_task(Task wanted, const EngineInfo& info);

/// The part of that which can be checked before a request's images are decoded.
void require_within_context(std::size_t prompt_tokens, const EngineInfo& info);

}  // namespace quire
