#include "text/text_before_calls.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/rendered_text.h"

namespace quire {

void TextsBeforeCalls::add(std::string text, std::size_t openings) {
  if (!text.empty()) texts_.push_back({std::move(text), openings_});
  openings_ += openings;
}

void TextsBeforeCalls::insert_into(RenderedText& chat, std::string_view opening) const {
  if (texts_.empty()) return;
  const std::vector<std::size_t> markers = own_markers(chat, opening);
  if (markers.size() < openings_) fail_field("messages", "holds a tool call that the chat template does not show");

  std::vector<Insertion> insertions;
  insertions.reserve(texts_.size());
  // Any further markers are in the template's instructions, which come first.
  for (const Text& each : texts_) insertions.push_back({markers[markers.size() - openings_ + each.opening], each.text});
  const std::vector<ByteRange> inserted = insert_texts(chat, insertions);
  const auto added = chat.from_request.insert(chat.from_request.end(), inserted.begin(), inserted.end());
  std::ranges::inplace_merge(chat.from_request, added, {}, &ByteRange::begin);
}

}  // namespace quire
