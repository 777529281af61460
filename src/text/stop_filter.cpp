#include "text/stop_filter.h"

#include <algorithm>
#include <utility>

namespace quire {

StopFilter::StopFilter(std::vector<std::string> stops, bool include_stop)
    : include_stop_(include_stop), matcher_(std::move(stops)), settled_(matcher_.start()), tentative_(settled_) {}

std::string StopFilter::push(std::string_view text, bool exempt, bool last) {
  if (exempt) exempt_bytes_ = settled_.offset + text.size();
  tail_ += text;
  const std::optional<StopMatcher::Match> match = matcher_.read(text, settled_, exempt_bytes_);
  if (last) std::ranges::fill(settled_.matched, 0);
  if (!text.empty()) tentative_ = settled_;

  std::size_t withheld = settled_.undecided();
  if (match) {
    stopped_by_ = match->stop;
    withheld = settled_.offset - match->begin - (include_stop_ ? match->stop.size() : 0);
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
