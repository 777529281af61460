#pragma once

#include <array>
#include <string_view>

namespace quire {

inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kTiktokenFile = "tiktoken.model";  ///< Kimi's.
inline constexpr std::string_view kTekkenFile = "tekken.json";       ///< Mistral's.

/// A model's folder needs one of these, and the first that it has is used.
inline constexpr std::array kTokenizerFiles{kTokenizerFile, kTiktokenFile, kTekkenFile};

/// What follows the name of a folder or repository that has none.
inline constexpr std::string_view kLacksTokenizer =
    "has no tokenizer.json, tiktoken.model or tekken.json; choose a GGUF release, or write a tokenizer.json into a "
    "local copy with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)";

}  // namespace quire
