#pragma once

#include <string>

#include "formats/gguf/metadata.h"
#include "text/bpe/pre_tokenizer.h"

namespace quire::bpe {

/// What a byte-level tokenizer's tokenizer.json said, of which a GGUF file keeps only a name.
struct WordRules {
  PreTokenizer pre_tokenizer;
  bool ignore_merges = false;
  bool ranks_by_id = false;  ///< It was made for `tiktoken`, whose merges the converter's list only approaches.
  bool adds_bos = false;     ///< This and the next are for files that do not say.
  bool composes = false;     ///< NFC
};

/// By `tokenizer.ggml.pre`. Throws Error(bad_file) for a name that is not known, listing those that are.
WordRules read_word_rules(const gguf::Metadata& metadata);

/// The regex of Kimi's tokenizer, which its own files do not hold either.
std::string kimi_words();

}  // namespace quire::bpe
