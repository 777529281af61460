#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "text/stop_matcher.h"

namespace quire {

/// Passes on a text that comes in pieces, up to its first stop string. Bytes wait while they may be the start of one.
class StopFilter {
 public:
  /// With `include_stop`, the stop string is passed on too.
  StopFilter(StopMatcher stops, bool include_stop);

  /// What `text` releases. A stop string that ends in `exempt` text does not count. After the `last` piece nothing
  /// waits, and a further one starts afresh. Not to be called once stopped.
  std::string push(std::string_view text, bool exempt, bool last = false);

  /// Whether the text would stop if `tentative` were pushed next. Between two pushes of text, `tentative` only grows.
  bool would_stop(std::string_view tentative, bool exempt);

  const std::optional<std::string>& stopped_by() const { return stopped_by_; }

 private:
  bool include_stop_;
  StopMatcher matcher_;
  StopMatcher::Progress settled_;    ///< At the end of the text that was pushed.
  StopMatcher::Progress tentative_;  ///< At the end of the tentative text.
  std::size_t exempt_bytes_ = 0;

  std::string tail_;          ///< The end of the text: at least all that has not been given out.
  std::size_t released_ = 0;  ///< How much of the tail has been.
  std::optional<std::string> stopped_by_;
};

}  // namespace quire
