#include "text/text_before_calls.h"

#include <algorithm>
#include <utility>

#include "base/interrupts.h"

namespace quire {
namespace {

/// Where the template itself has written `marker`.
std::vector<std::size_t> find_own_markers(const RenderedText& chat, std::string_view marker) {
  std::vector<std::size_t> places;
  for (std::size_t at = chat.text.find(marker); at != std::string::npos; at = chat.text.find(marker, at + 1)) {
    check_interrupts();
    const auto next = std::ranges::upper_bound(chat.from_request, at, {}, &ByteRange::end);
    if (next == chat.from_request.end() || next->begin >= at + marker.size()) places.push_back(at);
  }
  return places;
}

}  // namespace

void TextsBeforeCalls::add(std::string text, std::size_t openings) {
  if (!text.empty()) texts_.push_back({std::move(text), openings_});
  openings_ += openings;
}

void TextsBeforeCalls::insert_into(RenderedText& chat, std::string_view opening) const {
  if (texts_.empty()) return;
  const std::vector<std::size_t> markers = find_own_markers(chat, opening);
  if (markers.size() < openings_) fail_field("messages", "holds a tool call that the chat template does not show");

  std::string whole;
  std::vector<ByteRange> inserted;
  std::vector<std::size_t> places;  // In the old text.
  for (const Text& each : texts_) {
    check_interrupts();
    const std::size_t done = places.empty() ? 0 : places.back();
    // Any further markers are in the template's instructions, which come first.
    places.push_back(markers[markers.size() - openings_ + each.opening]);
    whole.append(chat.text, done, places.back() - done);
    inserted.push_back({whole.size(), whole.size() + each.text.size()});
    whole += each.text;
  }
  chat.text = std::move(whole.append(chat.text, places.back()));

  const auto moved = [&](std::size_t offset) {
    const std::size_t before = std::ranges::lower_bound(places, offset) - places.begin();
    return before == 0 ? offset : offset - places[before - 1] + inserted[before - 1].end;
  };
  for (ByteRange& range : chat.from_request) range = {moved(range.begin), moved(range.end)};
  for (std::size_t& start : chat.message_texts) start = moved(start);
  chat.generation_prompt = moved(chat.generation_prompt);
  const auto added = chat.from_request.insert(chat.from_request.end(), inserted.begin(), inserted.end());
  std::ranges::inplace_merge(chat.from_request, added, {}, &ByteRange::begin);
}

}  // namespace quire
