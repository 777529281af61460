#pragma once

#include <string_view>

#include "text/bpe/decoder.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/pre_tokenizer.h"

// BERT's way with a text, in the steps that all tokenizers are made of. Each function adds to the end of its part.

namespace quire::bpe {

struct BertNormalizing {
  bool cleans = true;  ///< Drops control characters.
  bool isolates_chinese = true;
  bool strips_accents = true;
  bool lowers = true;
};

void normalize_as_bert(const BertNormalizing& options, Normalizer& normalizer);

void split_at_white_space(PreTokenizer& pre_tokenizer);
void split_at_punctuation(PreTokenizer::Split::Behavior behavior, PreTokenizer& pre_tokenizer);

/// A token that starts with `continuation` joins the one before it, and others follow a space. With `tidies`, a stop or
/// a comma joins too.
void decode_word_pieces(std::string_view continuation, bool tidies, Decoder& decoder);

}  // namespace quire::bpe
