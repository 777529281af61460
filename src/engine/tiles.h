#pragma once

#include <vector>

#include "engine/engine.h"

namespace quire {

/// Finds the place of each tile of a request's images in its prompt. Throws Error(bad_request) for a model without
/// vision, an image that its recipe could not have made, or image tokens that do not match the tiles.
std::vector<TileSpan> locate_tiles(const EngineRequest& request, const EngineInfo& info);

}  // namespace quire
