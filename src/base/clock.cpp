#include "base/clock.h"

namespace quire {
namespace {

class SystemClock final : public Clock {
 public:
  Duration elapsed() const override { return std::chrono::steady_clock::now().time_since_epoch(); }
  std::chrono::system_clock::time_point calendar() const override { return std::chrono::system_clock::now(); }
};

}  // namespace

const Clock& system_clock() {
  static const SystemClock clock;
  return clock;
}

}  // namespace quire
