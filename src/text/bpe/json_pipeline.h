#pragma once

#include <string_view>

#include "text/bpe/pipeline.h"

namespace quire::bpe {

/// Reads a tokenizer.json. Throws Error, saying what in it is malformed or unsupported.
Pipeline parse_pipeline(std::string_view json);

}  // namespace quire::bpe
