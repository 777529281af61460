#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "text/chat_template.h"

namespace quire {

/// Where the template itself has written `marker`.
std::vector<std::size_t> own_markers(const RenderedText& chat, std::string_view marker);

struct Insertion {
  std::size_t place = 0;  ///< In the text as it was.
  std::string_view text;
};

/// Inserts texts, whose places ascend, and moves the chat's offsets along. Gives where each then lies.
std::vector<ByteRange> insert_texts(RenderedText& chat, std::span<const Insertion> insertions);

}  // namespace quire
