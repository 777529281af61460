#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace quire {

std::size_t StopMatcher::Progress::undecided() const {
  return matched.empty() ? 0 : std::ranges::max(matched);
}

std::uint32_t StopMatcher::Stop::advance(std::uint32_t matched, char byte) const {
  while (matched > 0 && text[matched] != byte) matched = borders[matched];
  return text[matched] == byte ? matched + 1 : 0;
}

StopMatcher::StopMatcher(std::vector<std::string> strings) {
  for (std::string& text : strings) {
    if (text.empty()) fail_field("stop", "holds an empty string");
    if (!utf8::is_valid(text)) fail_field("stop", "holds a string that is not valid UTF-8");
    Stop stop{std::move(text), {0, 0}};
    for (const char byte : std::string_view(stop.text).substr(1)) {
      stop.borders.push_back(stop.advance(stop.borders.back(), byte));
    }
    stops_.push_back(std::move(stop));
  }
}

std::optional<StopMatcher::Match> StopMatcher::read(std::string_view piece, Progress& progress,
                                                    std::size_t exempt_bytes) const {
  std::optional<Match> first;
  for (const char byte : piece) {
    ++progress.offset;
    for (std::size_t index = 0; index < stops_.size(); ++index) {
      const Stop& stop = stops_[index];
      std::uint32_t& matched = progress.matched[index];
      matched = stop.advance(matched, byte);
      if (matched < stop.text.size()) continue;
      const std::size_t begin = progress.offset - matched;
      if (progress.offset > exempt_bytes && (!first || begin < first->begin)) first = Match{stop.text, begin};
      matched = stop.borders[matched];
    }
  }
  return first;
}

}  // namespace quire
