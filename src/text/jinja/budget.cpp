#include "text/jinja/budget.h"

#include <algorithm>

#include "base/interrupts.h"
#include "base/units.h"

namespace quire::jinja {

void Budget::check_text_size(std::size_t bytes) const {
  if (bytes > limits_.max_text) stop("a text is longer than the limit of {}", format_size(limits_.max_text));
}

void Budget::check_steps() {
  constexpr std::uint64_t kStepsBetweenChecks = 4096;
  if (steps_ > limits_.max_steps) stop("rendering takes more than the limit of {} steps", limits_.max_steps);
  check_interrupts();
  next_check_ = std::min(steps_ + kStepsBetweenChecks, limits_.max_steps);
}

void Budget::too_deep() const {
  stop("rendering recurses deeper than the limit of {} levels", limits_.max_depth);
}

void MemoryCharge::add(std::size_t bytes) {
  if (bytes > budget_.limits_.max_memory - budget_.memory_) {
    stop("rendering needs more than the limit of {} of memory", format_size(budget_.limits_.max_memory));
  }
  check_interrupts(bytes);
  budget_.memory_ += bytes;
  bytes_ += bytes;
}

}  // namespace quire::jinja
