#include "base/interrupts.h"

#include <utility>

namespace quire {
namespace {

thread_local const InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() {
  innermost_scope = outer_;
}

void check_interrupts() {
  if (innermost_scope != nullptr) innermost_scope->check_();
}

}  // namespace quire
