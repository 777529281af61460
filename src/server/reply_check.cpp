#include "server/reply_check.h"

#include <utility>

#include "base/interrupts.h"

namespace quire {

ReplyCheck::ReplyCheck(std::vector<Delta> deltas, std::function<void()> wake)
    : deltas_(std::move(deltas)), wake_(std::move(wake)) {}

std::vector<Delta> ReplyCheck::take_deltas() {
  if (thrown_) std::rethrow_exception(thrown_);
  return std::move(deltas_);
}

void ReplyCheck::run() {
  try {
    const InterruptScope scope([this](std::size_t /*bytes_to_allocate*/) {
      if (abandoned_) throw Interrupted();
    });
    for (const Delta& delta : deltas_) {
      for (const FinishedValue& value : delta.unchecked) value.require_valid();
    }
  } catch (const std::exception&) {
    thrown_ = std::current_exception();
  }
  ready_ = true;
  wake_();
}

}  // namespace quire
