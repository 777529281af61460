#pragma once

#include "formats/gguf/metadata.h"
#include "text/bpe/pipeline.h"

namespace quire::bpe {

/// For the kinds that GGUF calls `bert` and `t5`, which are WordPiece and Unigram. Throws Error(bad_file), naming the
/// file and key.
Pipeline read_gguf_encoder_pipeline(const gguf::Metadata& metadata, bool is_word_piece);

}  // namespace quire::bpe
