#include "backend/watchdog.h"

#include "base/log.h"

namespace quire {

void Watchdog::lose(std::string_view cause) {
  if (!is_lost_.exchange(true)) log::error("{} has failed: {}", device_, cause);
  throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
}

void Watchdog::require_alive() const {
  if (is_lost_) throw Error(ErrorKind::unavailable, std::string(kDeviceLost));
}

void Watchdog::require_answer_since(Duration start) {
  if (system_clock().elapsed() - start > longest_wait_) {
    lose(fmt::format("no answer for {:g} s", to_seconds(longest_wait_)));
  }
}

}  // namespace quire
