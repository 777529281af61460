#pragma once

#include <optional>
#include <vector>

#include "base/index.h"

namespace quire {

/// Where a rendered chat's parts meet, which is where a later request is likely to part from it. A raw prompt has
/// none. All but `system_end` decide only what the cache keeps, and never what a reply is.
struct ChatOffsets {
  /// Ascending: the start of each message that has something before it.
  std::vector<TokenIndex> messages;

  /// The start of the generation prompt, which is the prompt's end if the template adds none.
  std::optional<TokenIndex> generation_prompt;

  /// After the leading system messages and the tools. A bound may keep the tokens before it.
  TokenIndex system_end;
};

}  // namespace quire
