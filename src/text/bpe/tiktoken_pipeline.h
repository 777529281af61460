#pragma once

#include <cstddef>
#include <string_view>

#include "formats/config.h"
#include "text/bpe/pipeline.h"

// Tokenizers that are published for the `tiktoken` library. They list tokens by rank, and no merges: any two pieces
// that spell a token join, the lowest rank first. Both functions throw Error(bad_file).

namespace quire::bpe {

inline constexpr std::size_t kMaxTiktokenFileBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxTiktokenBytes = 1024;  ///< Of one token.

/// Kimi's tiktoken.model: lines of a token in base64 and its rank. `config` is its tokenizer_config.json, which names
/// the tokens that follow those.
Pipeline parse_tiktoken_pipeline(std::string_view ranks, const Config& config);

/// Mistral's tekken.json, whose special tokens come before the ranked ones.
Pipeline parse_tekken_pipeline(std::string_view json);

}  // namespace quire::bpe
