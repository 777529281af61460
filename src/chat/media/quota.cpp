#include "chat/media/quota.h"

#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace quire::media {

struct Quota::State {
  std::mutex mutex;
  std::condition_variable_any changed;
  std::size_t total = 0;
  std::size_t used = 0;
  std::list<std::size_t> line;  ///< What each waiting thread wants.
};

Quota::Share::Share(std::shared_ptr<State> state, std::size_t amount) : state_(std::move(state)), amount_(amount) {}

Quota::Share::~Share() {
  if (state_) shrink(0);
}

void Quota::Share::shrink(std::size_t amount) {
  if (amount >= amount_) return;
  const std::lock_guard lock(state_->mutex);
  state_->used -= std::exchange(amount_, amount) - amount;
  state_->changed.notify_all();
}

Quota::Quota(std::size_t total) : state_(std::make_shared<State>()) {
  state_->total = total;
}

Quota::Share Quota::take(std::size_t amount, const std::stop_token& stop) {
  State& state = *state_;
  check(amount <= state.total, "a share fits its quota");
  std::unique_lock lock(state.mutex);
  const auto place = state.line.insert(state.line.end(), amount);
  state.changed.wait(lock, stop, [&] { return place == state.line.begin() && amount <= state.total - state.used; });
  state.line.erase(place);
  state.changed.notify_all();
  if (stop.stop_requested()) fail(ErrorKind::unavailable, "the request was cancelled");
  state.used += amount;
  return {state_, amount};
}

std::size_t Quota::used() const {
  const std::lock_guard lock(state_->mutex);
  return state_->used;
}

std::size_t Quota::waiting() const {
  const std::lock_guard lock(state_->mutex);
  return state_->line.size();
}

}  // namespace quire::media
