#include "base/interrupts.h"

#include <utility>

namespace quire {
namespace {

thread_local const InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void(std::size_t)> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() {
  innermost_scope = outer_;
}

void check_interrupts(std::size_t bytes_to_allocate) {
  if (innermost_scope != nullptr) innermost_scope->check_(bytes_to_allocate);
}

}  // namespace quire
