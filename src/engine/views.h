#pragma once

#include <vector>

#include "engine/engine.h"

namespace quire {

/// Finds the place of each view of a request's pictures in its prompt. Throws Error(bad_request) for a model without
/// vision, a picture that its recipe could not have made, or picture tokens that do not match the views.
std::vector<ViewSpan> locate_views(const Request& request, const EngineInfo& info);

}  // namespace quire
