#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/index.h"
#include "formats/generation_config.h"
#include "formats/gguf/metadata.h"

namespace quire::gguf {

/// Numbered as files number them.
enum class TokenKind { normal = 1, unknown, control, user_defined, unused, byte };

struct Token {
  std::string_view spelling;
  TokenKind kind = TokenKind::normal;
};

// Each of these throws Error(bad_file), naming the file and key.

/// By id. Those that only pad the vocabulary, and those that are not UTF-8, are `unused`.
std::vector<Token> read_tokens(const Metadata& metadata);

/// The token that has a role such as "bos" or "padding", if it is among the first `count`.
std::optional<TokenId> find_role(const Metadata& metadata, std::string_view role, std::size_t count);

GenerationConfig read_generation_config(const Metadata& metadata);

}  // namespace quire::gguf
