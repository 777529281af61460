#pragma once

#include "formats/gguf/metadata.h"
#include "text/bpe/pipeline.h"

namespace quire::bpe {

/// Rebuilds the pipeline of the tokenizer.json that a GGUF file was converted from. Throws Error(bad_file), naming the
/// file and key.
Pipeline read_gguf_pipeline(const gguf::Metadata& metadata);

}  // namespace quire::bpe
