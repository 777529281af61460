#include "base/interrupts.h"

#include <utility>

namespace quire {
namespace {

const InterruptScope*& innermost_scope() {
  thread_local const InterruptScope* scope = nullptr;
  return scope;
}

}  // namespace

InterruptScope::InterruptScope(std::function<void(std::size_t)> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_scope(), this)) {}

InterruptScope::~InterruptScope() {
  innermost_scope() = outer_;
}

void check_interrupts(std::size_t bytes_to_allocate) {
  if (const InterruptScope* scope = innermost_scope()) scope->check_(bytes_to_allocate);
}

}  // namespace quire
