#include "text/rendered_text.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/interrupts.h"

namespace quire {

std::vector<std::size_t> own_markers(const RenderedText& chat, std::string_view marker) {
  std::vector<std::size_t> places;
  for (std::size_t at = chat.text.find(marker); at != std::string::npos; at = chat.text.find(marker, at + 1)) {
    check_interrupts();
    const auto next = std::ranges::upper_bound(chat.from_request, at, {}, &ByteRange::end);
    if (next == chat.from_request.end() || next->begin >= at + marker.size()) places.push_back(at);
  }
  return places;
}

std::vector<ByteRange> insert_texts(RenderedText& chat, std::span<const Insertion> insertions) {
  std::string whole;
  std::vector<ByteRange> inserted;
  std::size_t done = 0;
  for (const auto& [place, text] : insertions) {
    check_interrupts();
    whole.append(chat.text, done, place - done);
    done = place;
    inserted.push_back({whole.size(), whole.size() + text.size()});
    whole += text;
  }
  chat.text = std::move(whole.append(chat.text, done));

  const auto moved = [&](std::size_t offset) {
    const std::size_t before = std::ranges::lower_bound(insertions, offset, {}, &Insertion::place) - insertions.begin();
    return before == 0 ? offset : offset - insertions[before - 1].place + inserted[before - 1].end;
  };
  for (ByteRange& range : chat.from_request) range = {moved(range.begin), moved(range.end)};
  for (std::size_t& start : chat.message_texts) start = moved(start);
  chat.generation_prompt = moved(chat.generation_prompt);
  chat.first_turn = moved(chat.first_turn);
  return inserted;
}

}  // namespace quire
