#pragma once

#include "engine/engine.h"

namespace quire {

/// Throws Error(bad_request or context_length), naming the field as the HTTP API does.
void validate(const Request& request, const EngineInfo& info);

}  // namespace quire
