#pragma once

#include "dialects/endpoints.h"
#include "dialects/fields/field.h"

// OpenAI's Responses, without stored state. These throw Error(bad_request), naming the field.

namespace quire::responses {

Conversation read_conversation(const Field& body);
ChatRequest read_request(const Field& body, const Sampling& defaults);

}  // namespace quire::responses
