#pragma once

#include <cstddef>

#include "dialects/endpoints.h"
#include "dialects/fields/field.h"

// Anthropic's Messages. The readers throw Error(bad_request), naming the field.

namespace quire::anthropic {

Conversation read_conversation(const Field& body);
ChatRequest read_request(const Field& body, const Sampling& defaults);

/// Throws Error(context_length) in the words on which Anthropic's agents compact their history.
void check_length(std::size_t prompt_tokens, const EngineInfo& info);

}  // namespace quire::anthropic
