#include "text/stop_filter.h"

#include <utility>

namespace quire {

StopFilter::StopFilter(StopMatcher stops, bool include_stop)
    : include_stop_(include_stop), matcher_(std::move(stops)) {}

std::string StopFilter::push(std::string_view text, bool exempt, bool last) {
  if (exempt) exempt_bytes_ = settled_.offset + text.size();
  tail_ += text;
  const std::optional<StopMatcher::Match> match = matcher_.read(text, settled_, exempt_bytes_);
  if (last) settled_.state = 0;
  if (!text.empty()) tentative_ = settled_;

  std::size_t withheld = matcher_.undecided(settled_);
  if (match) {
    stopped_by_ = tail_.substr(tail_.size() - (settled_.offset - match->begin), match->end - match->begin);
    withheld = settled_.offset - (include_stop_ ? match->end : match->begin);
  }
  std::string piece = tail_.substr(released_, tail_.size() - withheld - released_);
  released_ += piece.size();
  // Dropping the front only when it is the larger part keeps the copying linear under a long stop string.
  if (released_ >= withheld) tail_.erase(0, std::exchange(released_, 0));
  return piece;
}

bool StopFilter::would_stop(std::string_view tentative, bool exempt) {
  if (exempt) exempt_bytes_ = settled_.offset + tentative.size();
  return matcher_.read(tentative.substr(tentative_.offset - settled_.offset), tentative_, exempt_bytes_).has_value();
}

}  // namespace quire
