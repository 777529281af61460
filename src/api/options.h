#pragma once

#include <string_view>

#include "chat/models/served_models.h"
#include "dialects/pipeline/pipeline.h"

namespace quire {

struct LibraryOptions {
  ServedModels models;
  PipelineOptions pipeline;
};

/// From a JSON object whose members are named for the flags of `quire serve`, with `_` for `-`. Throws Error, naming
/// a member that is unknown or of the wrong type.
LibraryOptions read_library_options(std::string_view json);

}  // namespace quire
