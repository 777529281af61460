#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace quire::reply {

template <typename Result>
struct StepResult {
  void return_value(Result given) { result = std::move(given); }
  Result take() { return std::move(result); }

  Result result{};
};

template <>
struct StepResult<void> {
  void return_void() {}
  void take() {}
};

/// A part of a parser: a coroutine that starts at once, and sleeps whenever its Input runs dry. So a parser reads as
/// recursive descent, and cannot tell how its text was cut into pieces. Destroying a step destroys those it waits for.
///
/// GCC 12 has two faults to avoid. It may evaluate a `co_await` after `&&`, `||` or `?` regardless. And it miscompiles
/// one in a condition, unless the coroutine declares a variable at its top level (bug 106188).
template <typename Result = void>
class [[nodiscard]] Step {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct ResumeCaller : std::suspend_always {
    std::coroutine_handle<> await_suspend(Handle step) const noexcept { return step.promise().caller; }
  };

  struct promise_type : StepResult<Result> {
    Step get_return_object() { return Step(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() const { return {}; }
    ResumeCaller final_suspend() const noexcept { return {}; }
    void unhandled_exception() { thrown = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr thrown;
  };

  Step(Step&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Step() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return handle_.done(); }
  void await_suspend(std::coroutine_handle<> caller) const { handle_.promise().caller = caller; }
  Result await_resume() const { return result(); }

  /// Of a step that is done: gives what it returned, or throws what it threw.
  Result result() const {
    if (handle_.promise().thrown) std::rethrow_exception(handle_.promise().thrown);
    return handle_.promise().take();
  }

 private:
  explicit Step(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace quire::reply
